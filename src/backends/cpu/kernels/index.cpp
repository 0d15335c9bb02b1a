// The kernel of index ops. Where an op says that its elements are alike, it runs on a few rows at once, and on vectors
// along them.
#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "graph/bundling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/index.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

using portable::Coord;
using portable::Source;
constexpr int kRows = IndexPiece::kRows;

struct ScalarReader {
  float operator()(const float* first) const { return *first; }
};

// Reads a vector whose lanes are `step` apart. A short step picks them from that many whole vectors, which overlap by
// one so that the last ends at the last lane.
class VectorReader {
 public:
  explicit VectorReader(int64_t step) : step_(step), parts_(hn::Zero(di)), lanes_(hn::Zero(di)) {
    if (step < 2 || step > kLongestPicked) return;
    const Ints offsets = hn::Iota(di, 0) * hn::Set(di, step);
    for (int part = 1; part < step; ++part) parts_ -= hn::VecFromMask(di, offsets > hn::Set(di, part * (kLanes - 1)));
    lanes_ = offsets - parts_ * hn::Set(di, kLanes - 1);
  }

  Simd operator()(const float* first) const {
    __builtin_prefetch(first + kAhead);
    if (step_ == 1) return Simd(hn::LoadU(df, first));
    if (step_ == 0) return Simd(*first);
    if (step_ < 0 || step_ > kLongestPicked) {
      HWY_ALIGN float gathered[kLanes];
      for (int i = 0; i < kLanes; ++i) gathered[i] = first[i * step_];
      return Simd(hn::Load(df, gathered));
    }
    const auto lanes = hn::IndicesFromVec(df, lanes_);
    Floats picked = hn::TableLookupLanes(hn::LoadU(df, first), lanes);
    for (int part = 1; part < step_; ++part) {
      __builtin_prefetch(first + kAhead + part * kLanes);
      picked = hn::IfThenElse(hn::RebindMask(df, parts_ == hn::Set(di, part)),
                              hn::TableLookupLanes(hn::LoadU(df, first + part * (kLanes - 1)), lanes), picked);
    }
    return Simd(picked);
  }

 private:
  static constexpr int kLongestPicked = kLanes / 2, kAhead = 512;

  int64_t step_;
  Ints parts_, lanes_;
};

// Where the piece has fewer rows than a bundle, the last is repeated.
template <class Reader>
struct BundledInput : Source {
  auto operator()(Coord where) const {
    const float* first = address<float>(where);
    portable::Bundle<decltype(read(first)), kRows> values;
    values.of[0] = read(first);
    SKERRY_UNROLL for (int i = 1; i < kRows; ++i) {
      values.of[i] = step == 0 || i >= rows ? values.of[i - 1] : read(first + i * step);
    }
    return values;
  }

  int64_t step;
  int rows;
  Reader read;
};

template <class Op, size_t... kInput>
HWY_FLATTEN HWY_NOINLINE void by_vectors(const Op op, const IndexPiece& piece, const portable::Alike& along,
                                         Coord where, float* HWY_RESTRICT out) {
  const BundledInput<VectorReader> in[] = {
      {piece.inputs[kInput], piece.row_steps[kInput], piece.rows, VectorReader(along.steps[kInput])}...};
  const int64_t first = where.axis[3], count = along.count, out_stride = piece.out_stride;
  for (int64_t done = 0; done < count; done += kLanes) {
    const int64_t at = std::min(done, count - kLanes);
    where.axis[3] = first + at;
    const auto results = op.template at<portable::Bundle<Simd, kRows>>(where, in[kInput]...);
    SKERRY_UNROLL for (int i = 0; i < kRows; ++i) {
      if (i < in[0].rows) hn::StoreU(results.of[i].v, df, out + i * out_stride + at);
    }
  }
}

// All is passed by value, so that the compiler lifts out of the loop what is the same along a row.
template <class Op, size_t... kInput>
HWY_FLATTEN void index_with(const Op op, const IndexPiece piece, std::index_sequence<kInput...>) {
  float* HWY_RESTRICT out = piece.out;
  Coord where = piece.where;
  for (int64_t done = 0; done < piece.count; ++done, ++where.axis[3]) {
    if constexpr (Bundles<Op>) {
      portable::Alike along = op.alike(3, where, piece.inputs[kInput]...);
      along.count = std::min(along.count, piece.count - done);
      if (along.count >= kLanes) {
        by_vectors<Op, kInput...>(op, piece, along, where, out + done);
        done += along.count - 1;
        where.axis[3] += along.count - 1;
        continue;
      }
      const auto results = op.template at<portable::Bundle<float, kRows>>(
          where, BundledInput<ScalarReader>{piece.inputs[kInput], piece.row_steps[kInput], piece.rows, {}}...);
      for (int i = 0; i < piece.rows; ++i) out[i * piece.out_stride + done] = results.of[i];
    } else {
      out[done] = op.template at<float>(where, piece.inputs[kInput]...);
    }
  }
}

void index(const IndexOp& any, const IndexPiece& piece) {
  visit_op(any, [&](const auto& op, auto each_input) { index_with(op, piece, each_input); });
}

}  // namespace

void add_index(Kernels& kernels) { kernels.index = index; }

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
