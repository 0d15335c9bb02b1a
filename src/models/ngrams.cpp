#include "models/ngrams.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "files/shards.h"
#include "models/hybrid.h"

namespace skerry {
namespace {

constexpr int64_t kMaxLength = 8, kMaxTaps = 8;

// A checkpoint has it in shards, each of which stays mapped.
class Table {
 public:
  Table(ModelReader& reader, const std::string& name, int64_t columns) {
    const auto add = [&](const std::string& part) {
      shards_[rows_] = reader.on_host(part, {reader.rows_of(part), columns});
      rows_ += shards_[rows_].shape[0];
    };
    while (reader.has(shard_name(name, shards_.size()))) add(shard_name(name, shards_.size()));
    if (shards_.empty()) add(name);
  }

  int64_t rows() const { return rows_; }

  void read(int64_t row, std::span<float> out) const {
    const auto& [first, shard] = *std::prev(shards_.upper_bound(row));
    unpack(shard.type, &shard.bytes[(row - first) * byte_size(shard.type, out.size())], out);
  }

 private:
  std::map<int64_t, HostTensor> shards_;  // by their first rows
  int64_t rows_ = 0;
};

// Each length of n-gram from 2 up has several heads, and each head its own range of the table's rows.
struct Hashing {
  void operator()(std::span<const int32_t> tokens, std::span<float> out) const {
    const size_t columns = out.size() / sizes.size();
    const size_t heads_per_length = sizes.size() / (multipliers.size() - 1);
    uint64_t hash = 0;
    bool ended = false;  // nothing before an end token counts
    for (size_t age = 0, head = 0; age < multipliers.size(); ++age) {
      const int64_t token = ended || age >= tokens.size() ? end_token : tokens[tokens.size() - 1 - age];
      ended = age > 0 && token == end_token;
      hash ^= static_cast<uint64_t>(token < 0 ? end_token : token) * multipliers[age];
      for (; head < age * heads_per_length; ++head) {
        table.read(offsets[head] + static_cast<int64_t>(hash % sizes[head]), out.subspan(head * columns, columns));
      }
    }
  }

  Table table;
  std::vector<int64_t> multipliers, offsets, sizes;
  int64_t end_token;
};

int64_t read_at_most(const ModelReader& reader, const std::string& key, int64_t least, int64_t most) {
  const int64_t value = reader.size(key);
  require(value >= least && value <= most, "{} should be from {} to {}, but is {}", reader.full_key(key), least, most,
          value);
  return value;
}

// Gives the width of a token's embeddings, side by side.
int64_t add_lookup(ModelReader& reader, int64_t length) {
  const std::string name = "per_layer_token_embd.weight";
  const int64_t heads = (length - 1) * reader.size("ple.heads_per_ngram");
  const int64_t columns = reader.size("embedding_length_per_layer_input");
  const auto list = [&](const std::string& key, int64_t count) {
    auto values = reader.find<std::vector<int64_t>>(key).value_or(std::vector<int64_t>());
    require(std::ssize(values) == count, "{} should have {} values, but has {}", reader.full_key(key), count,
            values.size());
    return values;
  };
  Hashing hashing{Table(reader, name, columns), list("ple.layer_multipliers", length), list("ple.head_offsets", heads),
                  list("ple.head_vocab_sizes", heads), reader.size_or_zero("ple.eos_token_id")};
  for (int64_t head = 0, rows = hashing.table.rows(); head < heads; ++head) {
    const int64_t first = hashing.offsets[head], count = hashing.sizes[head];
    require(first >= 0 && count > 0 && count <= rows - first,
            "a head of n-grams has {} rows from {}, which {} of {} rows does not hold", count, first, name, rows);
  }
  reader.set_lookup({heads * columns, std::move(hashing)});
  return heads * columns;
}

}  // namespace

Ngrams::Ngrams(ModelReader& reader, const std::string& prefix, int64_t streams, int64_t width)
    : length_(read_at_most(reader, "ple.ngram_size", 2, kMaxLength)),
      taps_(read_at_most(reader, "ple.conv_kernel", 1, kMaxTaps)),
      embedded_(add_lookup(reader, length_)),
      keys_(reader, prefix + "ple_key", streams * width, embedded_),
      value_(reader, prefix + "ple_value", width, embedded_),
      key_norm_(read_stream_norm(reader, prefix + "ple_norm_key", streams, width)),
      query_norm_(read_stream_norm(reader, prefix + "ple_norm_query", streams, width)),
      convolution_norm_(read_stream_norm(reader, prefix + "ple_norm_conv", streams, width)),
      weights_(reader.floats(prefix + "ple_conv1d.weight", {streams * width, taps_})) {
  require(width % 8 == 0, "a width with n-grams should be a multiple of 8, but is {}", width);
  const int64_t size = std::gcd(streams * width, int64_t{128});
  past_ = {streams * width / size, size, static_cast<int32_t>((taps_ - 1) * length_ + 1), true};
  state_ = reader.add_state(past_);
}

// Earlier inputs are kept as a window's values. Attention to one position alone gives back what was stored there, and
// zeros before the first.
Tensor Ngrams::convolve(const Batch& batch, const Tensor& x) const {
  const auto& [cache, table] = std::get<AttentionCache>(batch.states[state_]);
  const Tensor heads = reshape(x, {x.shape()[0], past_.heads, past_.head_size});
  const AttentionOptions one_position{.scale = 0, .window = 1};
  const auto weighed = [&](const Tensor& values, int64_t age) {
    return values * reshape(slice(batch.use(weights_), 1, taps_ - 1 - age, 1), {past_.heads, past_.head_size});
  };
  PagedBatch paged = batch.paged;
  paged.page_table = table;
  attention(heads, heads, heads, cache, paged, one_position);

  const Tensor positions = cast(paged.positions, Type::F32);
  Tensor total = weighed(heads, 0);
  for (int64_t age = 1; age < taps_; ++age) {
    paged.positions = cast(clamp(positions + static_cast<float>(-age * length_), -1, INFINITY), Type::I32);
    total = total + weighed(attention(heads, {}, {}, cache, paged, one_position), age);
  }
  return reshape(silu(total), x.shape());
}

Tensor Ngrams::operator()(const Batch& batch, const Tensor& x) const {
  const Tensor keys = reshape(keys_(batch, batch.looked_up), x.shape());
  const Tensor value = reshape(value_(batch, batch.looked_up), {x.shape()[0], 1, -1});
  const Tensor match =
      sum(key_norm_(batch, keys) * query_norm_(batch, x)) * (1 / std::sqrt(static_cast<float>(x.shape()[2])));
  const Tensor gated = glu(sqrt(clamp(abs(match), 1e-6f, INFINITY)) * sign(match), value);
  return gated + convolve(batch, convolution_norm_(batch, gated));
}

}  // namespace skerry
