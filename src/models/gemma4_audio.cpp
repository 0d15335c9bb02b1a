// Gemma 4's conformer: two strided convolutions over the mel features, and then blocks of local attention and causal
// convolution between two half MLPs.
#include <cmath>
#include <numbers>

#include "files/encoders.h"
#include "files/file_checks.h"
#include "models/audio_model.h"
#include "models/layers.h"
#include "models/mel.h"

namespace skerry {
namespace {

// GGUF has no keys for these.
constexpr float kEpsilon = 1e-6f, kScoreCap = 50, kMlpShare = 0.5f;
constexpr int64_t kWindow = 12, kLongestSeconds = 30;
const float kKeyScale = std::log2(1 + std::numbers::e_v<float>);

RmsNorm read_norm(ModelReader& reader, const std::string& name, int64_t size, float factor = 1) {
  return {reader.floats(name + ".weight", {size}, factor), kEpsilon};
}

// Its input and output stay within the ranges that it was trained with, where the file gives them.
class ClampedLinear {
 public:
  ClampedLinear(ModelReader& reader, const std::string& name, int64_t outputs, int64_t inputs)
      : linear_(reader, name, outputs, inputs), input_(reader, name + ".input"), output_(reader, name + ".output") {}

  Tensor operator()(const Batch& batch, const Tensor& x) const { return output_(linear_(batch, input_(x))); }

 private:
  struct Range {
    Range(ModelReader& reader, const std::string& name)
        : low(reader.has(name + "_min") ? reader.values(name + "_min", 1)[0] : -INFINITY),
          high(reader.has(name + "_max") ? reader.values(name + "_max", 1)[0] : INFINITY) {}
    Tensor operator()(const Tensor& x) const { return low == -INFINITY && high == INFINITY ? x : clamp(x, low, high); }

    float low, high;
  };

  Linear linear_;
  Range input_, output_;
};

// Halves both time and frequency: [1, channels, frames, bins] -> [1, frames / 2, bins / 2, outputs]
class Subsampler {
 public:
  Subsampler(ModelReader& reader, const std::string& name, int64_t inputs)
      : outputs(reader.rows_of(name + ".weight")),
        kernels_(reader.floats(name + ".weight", {outputs, inputs, 3, 3})),
        norm_(reader.vector(name + ".norm.weight", outputs)) {}

  Tensor operator()(const Batch& batch, const Tensor& x) const {
    const Sliding halving{.stride = 2, .padding = 1};
    const Tensor channels_last = permute(conv2d(x, batch.use(kernels_), halving, halving), {0, 2, 3, 1});
    return relu(layer_norm(channels_last, kEpsilon) * batch.use(norm_));
  }

  const int64_t outputs;

 private:
  Weight kernels_, norm_;
};

class HalfMlp {
 public:
  HalfMlp(ModelReader& reader, const std::string& prefix, const std::string& suffix, int64_t width)
      : before_(read_norm(reader, prefix + "ffn_norm" + suffix, width)),
        up_(reader, prefix + "ffn_up" + suffix, reader.size("feed_forward_length"), width),
        down_(reader, prefix + "ffn_down" + suffix, width, reader.size("feed_forward_length")),
        after_(read_norm(reader, prefix + "ffn_post_norm" + suffix, width, kMlpShare)) {}

  Tensor operator()(const Batch& batch, const Tensor& x) const {
    return after_(batch, down_(batch, silu(up_(batch, before_(batch, x)))));
  }

 private:
  RmsNorm before_;
  ClampedLinear up_, down_;
  RmsNorm after_;
};

// A token sees the window that ends at itself. Each distance has a key of its own, whose score adds to the content's.
class LocalAttention {
 public:
  LocalAttention(ModelReader& reader, const std::string& prefix, int64_t width, int64_t size)
      : size_(size),
        before_(read_norm(reader, prefix + "attn_pre_norm", width)),
        q_(reader, prefix + "attn_q", width, width),
        k_(reader, prefix + "attn_k", width, width),
        v_(reader, prefix + "attn_v", width, width),
        out_(reader, prefix + "attn_out", width, width),
        distance_keys_(reader, prefix + "attn_k_rel", width, width),
        // It takes in the keys' scale too, and the division by the cap.
        q_scales_(
            reader.floats(prefix + "per_dim_scale.weight", {size},
                          std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(size)) * kKeyScale / kScoreCap)),
        after_(read_norm(reader, prefix + "attn_post_norm", width)) {}

  // distances [window, width], the farthest first; mask [tokens, 1, window]
  Tensor operator()(const Batch& batch, const Tensor& x, const Tensor& distances, const Tensor& mask) const {
    const int64_t tokens = x.shape()[0];
    const auto heads = [&](const Tensor& rows) { return reshape(rows, {rows.shape()[0], -1, size_}); };
    const auto windows = [&](const Tensor& rows) {  // [tokens, window, heads, size]
      return overlapping_rows(heads(pad(rows, {kWindow - 1, 0}, {0, 0})), tokens, kWindow, 1);
    };
    const Tensor normed = before_(batch, x), q = heads(q_(batch, normed)) * batch.use(q_scales_);
    const Tensor by_content =
        batched_matmul(reshape(q, {tokens, -1, 1, size_}), permute(windows(k_(batch, normed)), {0, 2, 3, 1}));
    const Tensor by_distance =
        batched_matmul(permute(q, {1, 0, 2}), permute(heads(distance_keys_(batch, distances)), {1, 2, 0}));
    const Tensor scores = tanh(reshape(by_content, {tokens, -1, kWindow}) + permute(by_distance, {1, 0, 2}));
    const Tensor shares = reshape(softmax(scores, {.scale = kScoreCap, .mask = mask}), {tokens, -1, 1, kWindow});
    const Tensor attended = batched_matmul(shares, permute(windows(v_(batch, normed)), {0, 2, 1, 3}));
    return after_(batch, out_(batch, reshape(attended, {tokens, -1})));
  }

 private:
  int64_t size_;
  RmsNorm before_;
  ClampedLinear q_, k_, v_, out_;
  Linear distance_keys_;
  Weight q_scales_;
  RmsNorm after_;
};

class Convolution {
 public:
  Convolution(ModelReader& reader, const std::string& prefix, int64_t width)
      : before_(read_norm(reader, prefix + "conv_norm", width)),
        in_(reader, prefix + "conv_pw1", 2 * width, width),
        taps_(reader.floats(prefix + "conv_dw.weight", {width, reader.shape_of(prefix + "conv_dw.weight")[-1]})),
        within_(read_norm(reader, prefix + "norm_conv", width)),
        out_(reader, prefix + "conv_pw2", width, width) {}

  Tensor operator()(const Batch& batch, const Tensor& x) const {
    const int64_t width = x.shape()[1];
    const Tensor both = in_(batch, before_(batch, x));
    const Tensor gated = glu(slice(both, 1, width, width), slice(both, 1, 0, width));
    const Tensor padded = pad(reshape(gated, {1, -1, width}), {taps_->shape[1] - 1, 0}, {0, 0});
    return out_(batch, silu(within_(batch, reshape(ssm_conv(padded, batch.use(taps_)), x.shape()))));
  }

 private:
  RmsNorm before_;
  ClampedLinear in_;
  Weight taps_;
  RmsNorm within_;
  ClampedLinear out_;
};

struct Block {
  HalfMlp first;
  LocalAttention attention;
  Convolution convolution;
  HalfMlp second;
  RmsNorm norm;
};

// Sines and then cosines of each distance. They undo the keys' scale, which is not meant for them.
std::vector<float> distance_waves(int64_t width) {
  const int64_t half = width / 2;
  std::vector<float> waves;
  for (int64_t distance = kWindow - 1; distance >= 0; --distance) {
    for (int64_t i = 0; i < width; ++i) {
      const double angle = distance * std::pow(1e4, -static_cast<double>(i % half) / std::max<int64_t>(half - 1, 1));
      waves.push_back((i < half ? std::sin(angle) : std::cos(angle)) / kKeyScale);
    }
  }
  return waves;
}

class Conformer : public AudioModel {
 public:
  Conformer(ModelReader& reader, int64_t bins, int64_t width)
      : mel_(reader, bins),
        first_(reader, "a.conv1d.0", 1),
        second_(reader, "a.conv1d.1", first_.outputs),
        in_(reader, "a.input_projection", width, (bins + 3) / 4 * second_.outputs),
        output_size_(reader.rows_of("a.pre_encode.out.weight")),
        out_(reader, "a.pre_encode.out", output_size_, width),
        to_text_(reader, "mm.a.input_projection", reader.size("projection_dim"), output_size_) {
    const int64_t heads = reader.size("attention.head_count");
    require(width % heads == 0 && width % 2 == 0, "the width of {} should be even and divide into {} heads", width,
            heads);
    for (int64_t i = 0; i < reader.size("block_count"); ++i) {
      const std::string prefix = "a." + layer_prefix(i);
      blocks_.push_back({{reader, prefix, "", width},
                         {reader, prefix, width, width / heads},
                         {reader, prefix, width},
                         {reader, prefix, "_1", width},
                         read_norm(reader, prefix + "ln2", width)});
    }
    distances_ = reader.constant("distance waves", distance_waves(width));
    spec_ = {.rate = MelFeatures::kRate,
             .shortest = MelFeatures::kFrame / 2 + 1,
             .longest = kLongestSeconds * MelFeatures::kRate,
             .width = reader.size("projection_dim"),
             .opener = "<|audio>",
             .placeholder = "<|audio|>",
             .closer = "<audio|>",
             .weights = reader.finish().weights};
  }

  Encoded encode(const Tensor& samples) const override {
    Graph& graph = samples.graph();
    const Batch batch{.tokens = samples};
    const Tensor features = mel_(samples);
    Tensor x = first_(batch, reshape(features, {1, 1, features.shape()[0], -1}));
    x = second_(batch, permute(x, {0, 3, 1, 2}));
    const int64_t tokens = x.shape()[1];
    x = in_(batch, reshape(x, {tokens, -1}));

    const Tensor distances = reshape(batch.use(distances_), {kWindow, -1});
    const Tensor seen = reshape(arange(graph, tokens), {tokens, 1, 1}) + arange(graph, kWindow, 1 - kWindow);
    const Tensor zero = fill(graph, {}, 0), mask = select(less(seen, zero), fill(graph, {}, -INFINITY), zero);
    for (const Block& block : blocks_) {
      x = x + block.first(batch, x);
      x = x + block.attention(batch, x, distances, mask);
      x = x + block.convolution(batch, x);
      x = block.norm(batch, x + block.second(batch, x));
    }
    return {features, to_text_(batch, rms_norm(out_(batch, x), kEpsilon))};
  }

 private:
  MelFeatures mel_;
  Subsampler first_, second_;
  Linear in_;
  int64_t output_size_;
  Linear out_, to_text_;
  std::vector<Block> blocks_;
  Weight distances_;
};

}  // namespace

std::unique_ptr<AudioModel> read_audio_model(const ModelFile& file) {
  return naming_file(file.path, [&]() -> std::unique_ptr<AudioModel> {
    const Metadata& keys = file.metadata;
    require(has_audio_encoder(file), "it holds no audio encoder");
    const auto kind = keys.get<std::string>(keys.contains("clip.audio.projector_type") ? "clip.audio.projector_type"
                                                                                       : "clip.projector_type");
    require(kind == "gemma4a", "the audio encoder {} is not supported, only Gemma 4's", in_quotes(kind));
    ModelReader reader(file, "clip.audio.", is_audio_tensor);
    return std::make_unique<Conformer>(reader, reader.size("num_mel_bins"), reader.size("embedding_length"));
  });
}

}  // namespace skerry
