// What a planner hands to a back end. Values are F32 and indices I32 unless a field says otherwise. Outputs are
// dense, never empty, and overlap no input of their step.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "graph/portable_op.h"
#include "graph/variable.h"

namespace skerry {

// The memory that a program works in. The host writes `inputs` before a run and reads `outputs` after it.
enum class Region { none, inputs, outputs, scratch, variable };

struct Operand {
  Region region = Region::none;        // none: an optional operand that is absent
  std::shared_ptr<Variable> variable;  // for Region::variable
  size_t offset = 0;                   // in bytes. Tensors start at multiples of kTensorAlignment; views may not
  Type type = Type::F32;
  Shape shape;
  Strides strides;

  explicit operator bool() const { return region != Region::none; }
};

inline constexpr size_t kTensorAlignment = 256;

// An operand as portable ops read it, once a back end has found its address.
template <class V = float>
portable::Input<V> input_at(const void* address, const Operand& operand) {
  return {address, operand.shape.padded(1), operand.strides.padded(0)};
}

// A step that a generic launcher runs. Inputs have any strides, 0 where they broadcast, unless it says otherwise.
template <class Op>
struct OpStep {
  Op op;
  std::vector<Operand> inputs;
  Operand out;
};

using MapStep = OpStep<MapOp>;      // inputs have the output's shape
using MoveStep = OpStep<MoveOp>;    // F32 or I32
using IndexStep = OpStep<IndexOp>;  // inputs are F32 or I32
using RowStep = OpStep<RowOp>;      // the first input is dense, and the others have its shape
// Inputs are dense along their last axes, and end with the state, [sequences, heads, columns, n]. The output is flat:
// the op's results, and then the new state.
using ScanStep = OpStep<ScanOp>;
using CastStep = OpStep<CastOp>;      // between the types of portable/scalars.h
using CumsumStep = OpStep<CumsumOp>;  // along the last axis of a dense input
// The first I32 indices, as many as a row of the output holds, of a stable sort of each dense row of F32 or I32.
using SortStep = OpStep<SortOp>;
using ProductStep = OpStep<ProductOp>;  // [..., m, k] times [..., k, n], with the output's leading axes

// The same elementwise work in the longest rows: an axis is merged into the next wherever every input allows it.
void merge_axes(std::vector<Operand>& inputs, Operand& out);

// If, after that, an input steps by one along an outer axis and not along the rows, swaps that axis with the one before
// the last in every operand, and says so. The output's strides are then no longer those of its shape.
bool bring_dense_axis_near(std::vector<Operand>& inputs, Operand& out);

// How many inputs there are before those at the end that are the same along each row.
int varying_inputs(const RowStep& step);

// An index outside the table gives a row of zeros.
struct GetRowsStep {
  Operand table;    // [rows, columns] in any weight format: dense, or a Use::matmul variable
  Operand indices;  // [count], dense
  Operand out;      // [count, columns]
};

// rms_norm along the last axis, times a weight.
struct FusedNorm {
  Operand weight;  // dense, one for each element of that axis; absent where there is no norm
  float epsilon = 0;
};

// Each part computes norm(x) * weights^T + bias + residual. Every operand is dense.
struct MatmulStep {
  static constexpr size_t kMaxParts = 3;
  struct Part {
    Operand weights;  // [rows, columns], a Use::matmul variable
    Operand bias;     // [rows], optional
    Operand out;      // [tokens, rows]
  };

  Operand x;  // [tokens, columns]
  FusedNorm norm;
  std::vector<Part> parts;
  // With a gate (Silu or GeluTanh) there are two parts of one type and shape, and only the first has an `out`,
  // which gets gate(first) * second.
  std::optional<MapOp> gate;
  Operand residual;  // [tokens, rows], optional; only with a single part
};

// A matmul in which each token uses a few of many matrices. A choice outside them gives zeros, with no bias. Every
// operand is dense.
struct ExpertsStep {
  struct Part {
    Operand weights;  // [experts, rows, columns], a Use::matmul variable
    Operand bias;     // [experts, rows], optional
  };

  Operand x;        // [tokens, columns], or [tokens, used, columns] with a row for each choice
  Operand choices;  // [tokens, used]. A token may choose an expert twice
  FusedNorm norm;   // only where x is [tokens, columns]
  std::vector<Part> parts;
  // With a gate (Swiglu, GegluTanh or SwigluClamped) there are two parts of one type and shape, and the result is
  // gate(first, second). Otherwise there is one.
  std::optional<MapOp> gate;
  // With shares, a token's results are multiplied by them and summed, and `residual` is added. Never with a gate.
  Operand shares;    // [tokens, used], optional
  Operand residual;  // [tokens, rows], optional
  Operand out;       // [tokens, used, rows], or [tokens, rows] with shares
};

// A fusion: choices = top_k(logits), and shares = softmax(the chosen logits) * the chosen scales. Every operand is
// dense.
struct RouteStep {
  static constexpr int64_t kMaxExperts = 512, kMaxUsed = 16;

  Operand logits;           // [tokens, experts]
  Operand scales;           // [experts], optional
  Operand choices, shares;  // outputs, [tokens, used]
};

// Stores each token's key and value in the cache, then attends over its sequence up to and including its own
// position. Position p of sequence s is slot p % page size of page page_table[s][p / page size]. A sequence's
// tokens are adjacent in the batch, at consecutive positions. A token at position -1 is padding: it stores nothing
// and its output is zeros. Slots that no token has written may hold anything, NaN included, and so may pages that
// lie before every token's window.
struct AttentionStep {
  // Heads are dense, but tokens may be any multiple of four elements apart. `size` is a multiple of 8, up to 512.
  Operand q;     // [tokens, heads, size]
  Operand k, v;  // [tokens, kv heads, size]. Both are absent where an earlier step has stored them

  Operand keys, values;        // Use::cache variables. The page size is a power of two, at least 16
  Operand positions;           // [tokens], dense
  Operand sequences;           // [tokens], dense: rows of the page table
  Operand page_table;          // [sequences, pages], dense
  bool single_tokens = false;  // a promise that no sequence has more than one token in the batch
  // [tokens], dense, optional: the last position that each token sees, from its own to the last that its sequence has
  // in the batch. They never fall within a sequence.
  Operand horizons;
  int32_t window = 0;  // a token sees only this many positions up to its own, which counts; 0 for all
  // [tokens, blocks], dense, optional: a token sees nothing of a block of positions where this is 0, and gives zeros
  // if that leaves it nothing. The blocks cover the page table, and their size is a power of two.
  Operand mask;
  int32_t mask_block = 1;

  // A score is scale * q . k, then logit_cap * tanh(score / logit_cap), less the head's ALiBi slope times the distance.
  float scale = 1;
  float logit_cap = 0, max_bias = 0;  // 0 for none
  Operand sinks;                      // [heads], dense, optional: one more score, whose value is zeros

  // Applied first: each head's norm, and then the rotation of q and k.
  FusedNorm q_norm, k_norm, v_norm;
  Operand rope_table;  // [tokens, pairs, 2], dense, optional
  portable::Rope rope;

  Operand out;  // [tokens, heads, size]

  // The widths in which heads are mixed before they are quantised, or else 1. See portable/cache.h
  int32_t key_mixing() const;
  int32_t value_mixing() const;
};

// How much each block of its sequence matters to a token, from which sparse attention picks. A block that ends at or
// before the token scores the sum over heads of relu(q . k), with the key at the block's last position. The next block
// scores infinity, and the others minus infinity. The batch lies as AttentionStep's does, and every operand is dense.
struct BlockScoresStep {
  Operand q;     // [tokens, heads, size]
  Operand keys;  // an F16 Use::cache variable with one head, which an earlier step has filled
  Operand positions, sequences, page_table;
  int32_t block = 1;  // a power of two
  Operand out;        // [tokens, the page table's positions / block + 1]
};

// A gated delta net over a ragged batch, whose tokens lie as AttentionStep's do. For each token:
//   q, k, v = silu(x, convolved causally along the sequence); q and k are divided by their lengths, q also by sqrt(n)
//   y       = gated_delta_rule(q, k, v, rates * softplus(decay + decay_bias), sigmoid(beta))
//   out     = norm(y) * silu(gate), or norm(y) where there is no gate. See portable/delta_net.h
// Head h uses key head h % key heads. Every operand is dense, but that tokens may be any multiple of four apart in x
// and gate, and any distance apart in decay and beta.
struct DeltaNetStep {
  Operand x;                  // [tokens, channels]: all q heads, all k heads, then all v heads
  Operand decay, beta;        // [tokens, heads]
  Operand gate;               // [tokens, heads, size], optional
  Operand taps;               // [channels, taps], the oldest first; at most 4
  Operand rates, decay_bias;  // [heads]
  FusedNorm norm;             // of each head. With its epsilon, a length is sqrt(sum of squares + epsilon)

  // F32 Use::state variables. The state before position 0, and x before it, are zeros whatever these hold.
  Operand history;  // [slots, taps, channels]: the latest x, with position p in row p % taps
  Operand state;    // [slots, heads, size, n]. Both sizes are multiples of 16, up to 128
  Operand positions, sequences;
  // [sequences, 2]: the slot that a sequence starts from, and the one that it ends in. They may be the same, and no
  // other sequence uses the second.
  Operand slots;
  bool single_tokens = false;

  Operand out;  // [tokens, heads, size]
};

// See portable/sampling.h. Every operand is dense.
struct SampleStep {
  Operand logits;       // [rows, vocabulary]
  Operand options;      // I32 [rows, 6], holding a SamplingRow for each
  Operand adjustments;  // I32 [rows, count, 3], holding LogitAdjustments
  Operand out;          // I32 [rows]
};

// Every rank gets the sum of all their inputs, or those inputs in the order of the ranks. Both operands are dense.
struct CollectiveStep {
  Collective kind;
  Communicator* communicator;
  Operand in;
  Operand out;  // as `in` for a sum, and [ranks, ...] for a gather
};

using Step = std::variant<MapStep, MoveStep, IndexStep, RowStep, ScanStep, CastStep, CumsumStep, SortStep, ProductStep,
                          GetRowsStep, MatmulStep, ExpertsStep, RouteStep, AttentionStep, BlockScoresStep, DeltaNetStep,
                          SampleStep, CollectiveStep>;

// Steps in the order in which they must seem to run, and the bytes of each region.
struct Schedule {
  std::vector<Step> steps;
  size_t input_bytes = 0, output_bytes = 0, scratch_bytes = 0;
};

// A short label for plans and profiles, such as "norm+matmul q4_k+q4_k+q6_k". Steps of a kind share it.
std::string label(const Step& step);

// The operands that are present in a step. Caches and states are among the inputs, although they are also written.
template <class OperandType>
struct StepOperands {
  std::vector<OperandType*> inputs, outputs;
};

StepOperands<const Operand> operands(const Step& step);
StepOperands<Operand> operands(Step& step);

// Each variable that the steps use, once, in the order of first use.
std::vector<std::shared_ptr<Variable>> variables(const Schedule& schedule);

}  // namespace skerry
