// Qwen4: Qwen3.5's layers with experts, on several residual streams, with sparse attention and embeddings of n-grams.
#include "models/architectures.h"
#include "models/hybrid.h"
#include "models/indexer.h"
#include "models/ngrams.h"
#include "models/rotary.h"

namespace skerry {
namespace {

struct Sizes {
  explicit Sizes(const ModelReader& reader)
      : width(reader.size("embedding_length")),
        streams(reader.size("hyper_connection.count")),
        rank(reader.size("hyper_connection.low_rank")) {}

  int64_t width, streams, rank;
};

// Takes the place of a norm and a residual sum: it blends the streams into a block's input, and spreads the block's
// result over them. Both depend on the token.
class Connection {
 public:
  Connection(ModelReader& reader, const std::string& name, const Sizes& size, bool spreads = true)
      : size_(size), norm_(read_stream_norm(reader, name + "_norm", size.streams, size.width)) {
    const int64_t all = size.streams * size.width;
    reader.split(name + "_down_inject", {{name + "_down", size.rank}, {name + "_inject", size.streams}});
    down_.emplace(reader, name + "_down", size.rank, all);
    up_.emplace(reader, name + "_up", all, size.rank);
    if (spreads) inject_.emplace(reader, name + "_inject", size.streams, all);
  }

  struct Blend {
    Tensor input;   // [tokens, width]
    Tensor shares;  // [tokens, streams, 1]
  };

  Blend operator()(const Batch& batch, const Tensor& x) const {
    const int64_t tokens = x.shape()[0];
    const float each = 1.0f / size_.streams;
    const Tensor normed = norm_(batch, x), joined = reshape(normed, {tokens, -1});
    const Tensor gated = glu(reshape((*up_)(batch, silu((*down_)(batch, joined) * each)), x.shape()), normed);
    Tensor total = slice(gated, 1, 0, 1);
    for (int64_t i = 1; i < size_.streams; ++i) total = total + slice(gated, 1, i, 1);
    return {reshape(total * each, {tokens, -1}),
            inject_ ? reshape(sigmoid((*inject_)(batch, joined) * each) * 2, {tokens, -1, 1}) : Tensor()};
  }

  template <class Block>
  Tensor around(const Batch& batch, const Tensor& x, const Block& block) const {
    const auto [input, shares] = (*this)(batch, x);
    return x + reshape(block(input), {x.shape()[0], 1, -1}) * shares;
  }

 private:
  Sizes size_;
  RmsNorm norm_;
  std::optional<Linear> down_, up_, inject_;
};

class Layer {
 public:
  Layer(ModelReader& reader, int64_t index, const Sizes& size, bool recurrent)
      : to_mixer_(reader, layer_prefix(index) + "hc_attn", size),
        to_experts_(reader, layer_prefix(index) + "hc_ffn", size),
        mixer_(reader, index, size.width, recurrent, DeltaNet::Gate::sigmoid),
        experts_(reader, layer_prefix(index), size.width) {
    const std::string prefix = layer_prefix(index);
    if (reader.has(prefix + "ple_key.weight")) ngrams_.emplace(reader, prefix, size.streams, size.width);
    if (!recurrent) indexer_.emplace(reader, index, size.width);
  }

  Tensor operator()(const Batch& batch, Tensor x, const Rotary& rotary, const Tensor& angles, bool last) const {
    if (ngrams_) x = x + (*ngrams_)(batch, x);
    x = to_mixer_.around(batch, x, [&](const Tensor& input) {
      return mixer_(batch, input, angles, false, indexer_ ? (*indexer_)(batch, input, rotary, angles) : BlockMask());
    });
    if (last) x = reshape(batch.keep_wanted(reshape(x, {x.shape()[0], -1})), {-1, x.shape()[1], x.shape()[2]});
    return to_experts_.around(batch, x, [&](const Tensor& input) { return experts_(batch, input); });
  }

 private:
  Connection to_mixer_, to_experts_;
  TokenMixer mixer_;
  ExpertsWithShared experts_;
  std::optional<Ngrams> ngrams_;
  std::optional<Indexer> indexer_;
};

class Qwen4 : public Model {
 public:
  Qwen4(ModelReader& reader, const Sizes& size)
      : size_(size),
        vocabulary_(reader, size.width),
        rotary_(reader, hybrid_head_size(reader)),
        to_head_(reader, "output_hc", size, false) {
    for (const bool recurrent : read_recurrent_layers(reader))
      layers_.emplace_back(reader, std::ssize(layers_), size, recurrent);
  }

  Prediction predict(const Batch& batch) const override {
    const Tensor angles = rotary_.table(batch);
    const int64_t tokens = batch.tokens.shape()[0];
    Tensor x = broadcast(reshape(vocabulary_.embed(batch), {tokens, 1, -1}), {tokens, size_.streams, size_.width});
    for (const Layer& layer : layers_) x = layer(batch, x, rotary_, angles, &layer == &layers_.back());
    return vocabulary_.predict(batch, to_head_(batch, x).input);
  }

 private:
  Sizes size_;
  Vocabulary vocabulary_;
  Rotary rotary_;
  std::vector<Layer> layers_;
  Connection to_head_;
};

}  // namespace

std::unique_ptr<Model> read_qwen4exp(ModelReader& reader) { return std::make_unique<Qwen4>(reader, Sizes(reader)); }

}  // namespace skerry
