// The ops that build a graph. Each checks its shapes and types at once, and throws an Error that names the op.
// Inputs may be any views: an op whose step needs a dense one adds the copy.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "graph/portable_op.h"

namespace skerry {

using portable::Interpolation;
using portable::Padding;
using portable::Pooling;
using portable::Triangle;
using portable::Window;

struct Scanned {
  Tensor out, state;  // the state after the last token
};

// Any op of src/portable. Map inputs broadcast as in NumPy.
Tensor map(const MapOp& op, const std::vector<Tensor>& inputs);
Tensor rearrange(MoveOp op, const std::vector<Tensor>& inputs);
Tensor index(const IndexOp& op, const std::vector<Tensor>& inputs);
Tensor index(Graph& graph, IndexOp op, const std::vector<Tensor>& inputs = {});
Tensor map_rows(const RowOp& op, const Tensor& x, const std::vector<Tensor>& others = {});
Scanned scan(ScanOp op, std::vector<Tensor> inputs, const Tensor& state);

// Views. One size in reshape may be -1; it copies only if strides cannot express the result.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t size);
Tensor permute(const Tensor& x, const std::vector<int>& axes);
Tensor broadcast(const Tensor& x, const Shape& shape);
Tensor dense(const Tensor& x);

Tensor fill(Graph& graph, const Shape& shape, float value);
Tensor arange(Graph& graph, int64_t count, float start = 0, float step = 1);

// A dense copy, between any two of F32, F16, BF16 and I32. An I32 is cut towards zero and saturates; NaN gives 0.
Tensor cast(const Tensor& x, Type type);

// Elementwise, on F32. Comparisons give 1 or 0, and a condition holds unless it is zero.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& x, float offset);
Tensor operator*(const Tensor& x, float factor);
Tensor operator-(const Tensor& x);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor minimum(const Tensor& a, const Tensor& b);
Tensor less(const Tensor& a, const Tensor& b);
Tensor equal(const Tensor& a, const Tensor& b);
Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);
Tensor clamp(const Tensor& x, float low, float high);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor heaviside(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor round(const Tensor& x);
Tensor trunc(const Tensor& x);

Tensor relu(const Tensor& x);
Tensor elu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor hard_sigmoid(const Tensor& x);
Tensor hard_swish(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);
Tensor gelu_erf(const Tensor& x);
Tensor gelu_quick(const Tensor& x);
Tensor leaky_relu(const Tensor& x, float slope);
Tensor xielu(const Tensor& x, const portable::Xielu& parameters);

// activation(gate) * up, in one pass.
Tensor glu(const Tensor& gate, const Tensor& up);
Tensor reglu(const Tensor& gate, const Tensor& up);
Tensor swiglu(const Tensor& gate, const Tensor& up);
Tensor geglu_tanh(const Tensor& gate, const Tensor& up);
Tensor geglu_erf(const Tensor& gate, const Tensor& up);
Tensor geglu_quick(const Tensor& gate, const Tensor& up);
Tensor swiglu_clamped(const Tensor& gate, const Tensor& up, float alpha, float limit);

// Moves copy F32 or I32 elements bit for bit. Amounts, counts and shifts go with the last axes.
Tensor concat(const Tensor& a, const Tensor& b, int axis);
Tensor repeat(const Tensor& x, const Shape& times);  // the whole of x, as NumPy's tile
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Padding mode = Padding::zero);
Tensor roll(const Tensor& x, const Shape& shifts);
Tensor tri(const Tensor& x, Triangle kept);
Tensor diag(const Tensor& x);                         // [..., n] -> [..., n, n]
Tensor take(const Tensor& x, const Tensor& indices);  // [..., n], I32 [..., count] -> [..., count]
// x [rows, n], I32 [rows, (n + 31) / 32] -> x, with minus infinity where a bit is clear. The lowest bit comes first.
Tensor keep_bits(const Tensor& x, const Tensor& bits);
// A copy of the table in which row indices[i] is rows[i]. The last writer wins, and an index outside writes nothing.
Tensor set_rows(const Tensor& table, const Tensor& indices, const Tensor& rows);

// Along the last axis, which sum, mean and argmax leave with size 1.
Tensor sum(const Tensor& x);
Tensor mean(const Tensor& x);
Tensor cumsum(const Tensor& x);

// I32 indices into rows of F32 or I32. Equal values keep their order, -0 equals 0, and NaN is above infinity.
enum class Order { ascending, descending };
Tensor argsort(const Tensor& x, Order order = Order::ascending);
Tensor top_k(const Tensor& x, int64_t count);  // the largest first
Tensor argmax(const Tensor& x);

// Without weight or bias. group_norm takes [batch, channels, ...], and the others work along the last axis.
Tensor rms_norm(const Tensor& x, float epsilon);
Tensor layer_norm(const Tensor& x, float epsilon);
Tensor l2_norm(const Tensor& x, float epsilon);
Tensor group_norm(const Tensor& x, int64_t groups, float epsilon);
// residual + rms_norm(x) * weight, in one pass. Both broadcast to x.
Tensor add_normed(const Tensor& x, const Tensor& weight, const Tensor& residual, float epsilon);

// ALiBi and sinks take x as [..., heads, queries, keys].
struct SoftmaxOptions {
  float scale = 1;
  Tensor mask;         // added after the scale. Where it is minus infinity, x is left out whatever it holds
  float max_bias = 0;  // ALiBi: unless it is 0, the mask is multiplied by each head's slope
  Tensor sinks;        // [heads]: one more score in each row, which gets no output
};

// A row that is wholly masked gives zeros.
Tensor softmax(const Tensor& x, const SoftmaxOptions& options = {});

// Leading axes broadcast in these three.
Tensor batched_matmul(const Tensor& a, const Tensor& b);  // [..., m, k], [..., k, n] -> [..., m, n]
Tensor outer(const Tensor& a, const Tensor& b);           // [..., m], [..., n] -> [..., m, n]
// The x for which a x = b. Only the lower triangle of a [..., n, n] is read, and b is [..., n, columns].
Tensor solve_triangular(const Tensor& a, const Tensor& b);

struct Sliding {
  int64_t stride = 1, padding = 0, dilation = 1;
};

// PyTorch's layouts: x is [batch, channels, length] or [batch, channels, height, width], and weights are
// [outputs, channels / groups, kernel...], or [channels, outputs / groups, kernel...] where transposed.
// A group for each channel makes a convolution depthwise.
Tensor conv1d(const Tensor& x, const Tensor& weights, const Sliding& sliding = {}, int64_t groups = 1);
Tensor conv2d(const Tensor& x, const Tensor& weights, const Sliding& down = {}, const Sliding& across = {},
              int64_t groups = 1);
Tensor conv_transpose1d(const Tensor& x, const Tensor& weights, const Sliding& sliding = {}, int64_t groups = 1);
Tensor conv_transpose2d(const Tensor& x, const Tensor& weights, const Sliding& down = {}, const Sliding& across = {},
                        int64_t groups = 1);
Tensor pool1d(const Tensor& x, Pooling kind, const Window& window);
Tensor pool2d(const Tensor& x, Pooling kind, const Window& down, const Window& across);
Tensor upscale(const Tensor& x, int64_t height, int64_t width, Interpolation kind);

// x [sequences, taps - 1 + tokens, channels], weights [channels, taps] -> [sequences, tokens, channels]
Tensor ssm_conv(const Tensor& x, const Tensor& weights);

// state [sequences, heads, size, n], with n up to 256; x and the output [sequences, tokens, heads, size];
// dt [sequences, tokens, heads], after any softplus; a [heads, 1 or n]; b and c [sequences, tokens, groups, n].
// Adjacent heads share a group.
Scanned ssm_scan(const Tensor& state, const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                 const Tensor& c);

// state [sequences, heads, size, n], with n up to 256; v and the output [sequences, tokens, heads, size];
// q and k [sequences, tokens, key heads, n], after any norm and scale; g [sequences, tokens, heads, 1 or n], the log
// of the decay; beta [sequences, tokens, heads]. Adjacent heads share a key head.
Scanned gated_delta_rule(const Tensor& state, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                         const Tensor& beta);

// table [rows, columns] in any weight format, indices I32 [count] -> [count, columns]
Tensor get_rows(const Tensor& table, const Tensor& indices);

// x [tokens, columns], weights [rows, columns] (a Use::matmul variable) -> [tokens, rows]
Tensor matmul(const Tensor& x, const Tensor& weights);

// x [tokens, columns] or [tokens, used, columns], weights [experts, rows, columns] (a Use::matmul variable),
// choices I32 [tokens, used] -> [tokens, used, rows]. A choice outside the experts gives zeros.
Tensor expert_matmul(const Tensor& x, const Tensor& weights, const Tensor& choices);
// results [tokens, used, rows] + bias [experts, rows], by choice
Tensor add_expert_bias(const Tensor& results, const Tensor& bias, const Tensor& choices);
// results [tokens, used, rows], shares [tokens, used] -> [tokens, rows]: their weighted sum
Tensor mix_experts(const Tensor& results, const Tensor& shares);

struct Routing {
  Tensor choices, shares;  // [tokens, used]
};

// The experts with the largest logits [tokens, experts], and the softmax of those logits alone, times any scales
// [experts].
Routing route(const Tensor& logits, int64_t used, const Tensor& scales = {});

enum class RopePairs { adjacent, split_halves };

// base^(-i / pairs), on the host.
std::vector<float> rope_frequencies(int64_t pairs, float base);

// YaRN leaves alone the pairs that turn often within the original context, slows by the whole factor those that turn
// seldom, and blends the ones between.
struct Yarn {
  float factor = 1;
  int64_t original_context = 0;
  float beta_fast = 32, beta_slow = 1;

  void stretch(std::span<float> frequencies, float base) const;
  float magnitude() const;  // for rope_table
};

// How many pairs turn by each of a token's positions, such as its time, row and column.
struct RopeSections {
  std::vector<int32_t> sizes;
  bool interleaved = false;
};

// positions I32 [tokens], frequencies [pairs] -> [tokens, pairs, 2]. One table serves all layers.
Tensor rope_table(const Tensor& positions, const Tensor& frequencies, float magnitude = 1);
// positions I32 [sections, tokens]
Tensor sectioned_rope_table(const Tensor& positions, const Tensor& frequencies, const RopeSections& sections,
                            float magnitude = 1);
// positions I32 [2, tokens], frequencies [pairs / 2]: rows and columns each turn half of the pairs.
Tensor vision_rope_table(const Tensor& positions, const Tensor& frequencies);
// x [tokens, heads, size]
Tensor rope(const Tensor& x, const Tensor& table, RopePairs pairs);

// Where a ragged batch of tokens lies in a paged cache. AttentionStep has the shapes and the contract.
struct PagedBatch {
  Tensor positions, sequences, page_table;
  bool single_tokens = false;
  Tensor horizons;  // optional: lets tokens see later ones
};

// Each is F16, Q8_0 or Q4_0, or both are BF16. The quantised types need a head size that is a multiple of 32.
struct PagedCache {
  Tensor keys, values;
};

struct AttentionOptions {
  float scale = 1;
  int32_t window = 0;
  float logit_cap = 0;
  float max_bias = 0;      // ALiBi, with softmax's slopes
  int32_t mask_block = 1;  // the positions that each column of a mask stands for
};

// q [tokens, heads, size], k and v [tokens, kv heads, size] -> [tokens, heads, size]. It also stores k and v,
// unless both are absent: then an earlier attention has. sinks is [heads]. A mask [tokens, blocks] hides from a token
// the blocks of positions where it is 0.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const PagedCache& cache, const PagedBatch& batch,
                 const AttentionOptions& options, const Tensor& sinks = {}, const Tensor& mask = {});

// q [tokens, heads, size], and the keys that an earlier attention has stored -> [tokens, blocks]. See BlockScoresStep.
Tensor block_scores(const Tensor& q, const Tensor& keys, const PagedBatch& batch, int32_t block);
// Those scores -> a mask of each token's `count` best blocks. The earlier wins a tie.
Tensor best_blocks(const Tensor& scores, int64_t count);

// DeltaNetStep has the shapes and the meaning of all these.
struct DeltaNetInputs {
  Tensor x, decay, beta, gate;
};

struct DeltaNetWeights {
  Tensor taps, rates, decay_bias, norm;
  float epsilon = 0;
};

struct RecurrentState {
  Tensor history, state;
  Tensor slots;
};

// The mixing layer of a gated delta net, over a ragged batch. It also updates the state.
Tensor delta_net(const DeltaNetInputs& inputs, const DeltaNetWeights& weights, const RecurrentState& state,
                 const PagedBatch& batch);

// One token for each row of logits. SampleStep has the shapes.
Tensor sample(const Tensor& logits, const Tensor& options, const Tensor& adjustments);

}  // namespace skerry
