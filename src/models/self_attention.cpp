#include "models/self_attention.h"

#include "files/derived_tensors.h"

namespace skerry {

SelfAttention::SelfAttention(ModelReader& reader, const std::string& prefix, const Dimensions& size,
                             const SelfAttentionOptions& options, const SelfAttention* cache_of)
    : rope_pairs_(options.rope_pairs),
      gated_(options.gated),
      attention_(cache_of != nullptr ? cache_of->attention_
                                     : CachedAttention(reader, size, options.window, options.scale)) {
  const int64_t joined = size.heads * size.head_size, q_rows = gated_ ? 2 * joined : joined;
  const int64_t kv_rows = size.kv_heads * size.head_size;
  const std::string name = prefix + "attn_";
  reader.split(name + "qkv", {{name + "q", q_rows}, {name + "k", kv_rows}, {name + "v", kv_rows}});
  if (gated_) {  // attention takes its heads side by side
    const auto queries_first = [&](const FileTensor& both) {
      return dealt_out(both, 0, {size.heads, 2, size.head_size});
    };
    for (const char* ending : {"q.weight", "q.bias"}) reader.change(name + ending, queries_first);
  }
  q_.emplace(reader, name + "q", q_rows, size.width);
  if (options.head_norms) q_norm_.emplace(reader, name + "q_norm", size.head_size);
  if (cache_of != nullptr) {
    for (const char* unused : {"k.weight", "v.weight", "k_norm.weight"}) reader.ignore(name + unused);
  } else {
    k_.emplace(reader, name + "k", kv_rows, size.width);
    if (options.head_norms) k_norm_.emplace(reader, name + "k_norm", size.head_size);
    if (!options.value_norm || reader.has(name + "v.weight")) v_.emplace(reader, name + "v", kv_rows, size.width);
    if (options.value_norm) {
      v_norm_.emplace(reader.constant(name + "v_norm", std::vector<float>(size.head_size, 1)),
                      RmsNorm::read_epsilon(reader));
    }
  }
  if (reader.has(name + "sinks.weight")) sinks_ = reader.vector(name + "sinks.weight", size.heads);
  out_.emplace(reader, name + "output", size.width, joined);
}

Tensor SelfAttention::project(const Batch& batch, const Tensor& x, const std::optional<Linear>& matrix) const {
  return matrix ? attention_.split_heads((*matrix)(batch, x)) : Tensor();
}

Tensor SelfAttention::rotate(const Batch& batch, const Tensor& heads, const std::optional<RmsNorm>& norm,
                             const Tensor& angles) const {
  return heads ? rope(norm ? (*norm)(batch, heads) : heads, angles, rope_pairs_) : Tensor();
}

Tensor SelfAttention::values(const Batch& batch, const Tensor& x, const Tensor& k) const {
  const Tensor v = v_ ? project(batch, x, v_) : k;
  return v_norm_ ? (*v_norm_)(batch, v) : v;
}

void SelfAttention::store(const Batch& batch, const Tensor& x, const Tensor& angles) const {
  const Tensor k = project(batch, x, k_), v = values(batch, x, k);
  attention_.store(batch, rotate(batch, k, k_norm_, angles), v);
}

Tensor SelfAttention::operator()(const Batch& batch, const Tensor& x, const Tensor& angles, bool last,
                                 const BlockMask& mask) const {
  const Tensor queries = project(batch, x, q_), k = project(batch, x, k_);
  const int64_t heads = queries.shape()[1] / (gated_ ? 2 : 1);
  const Tensor q = slice(queries, 1, 0, heads), v = values(batch, x, k);
  Tensor attended = attention_(batch, rotate(batch, q, q_norm_, angles), rotate(batch, k, k_norm_, angles), v,
                               sinks_ ? batch.use(sinks_) : Tensor(), mask);
  if (gated_) attended = glu(reshape(slice(queries, 1, heads, heads), attended.shape()), attended);
  return (*out_)(batch, last ? batch.keep_wanted(attended) : attended);
}

Windows::Windows(const ModelReader& reader, int64_t period) : period_(period) {
  const std::string size = "attention.sliding_window", pattern = size + "_pattern";
  size_ = reader.size_or_zero(size);
  listed_ = reader.per_layer(pattern);
  if (listed_.empty() && reader.has_key(pattern)) period_ = reader.size(pattern);
}

int32_t Windows::of(int64_t layer) const {
  const bool slides = listed_.empty() ? period_ == 0 || (layer + 1) % period_ != 0 : listed_[layer] != 0;
  return slides ? size_ : 0;
}

}  // namespace skerry
