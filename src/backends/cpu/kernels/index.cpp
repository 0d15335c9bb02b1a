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
constexpr int kRows = IndexPiece::kRows, kAhead = 512;

struct ScalarReader {
  float operator()(const float* first) const { return *first; }
};

// Inlined, its addresses would be worked out for every read, whatever the step.
HWY_NOINLINE Floats gather_lanes(const float* first, int64_t step) {
  HWY_ALIGN float gathered[kLanes];
  for (int i = 0; i < kLanes; ++i) gathered[i] = first[i * step];
  return hn::Load(df, gathered);
}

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
    if (HWY_UNLIKELY(step_ < 0 || step_ > kLongestPicked)) return Simd(gather_lanes(first, step_));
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
  static constexpr int kLongestPicked = kLanes / 2;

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

// A bundle that lies along the row reads memory straight through, and its taps share the work of finding their inputs
// among twice as many vectors. Its operands and its sums fill three quarters of the registers.
constexpr int kRunVectors = kLanes >= 16 ? 8 : 4, kRunLanes = kRunVectors * kLanes;
using RunValues = portable::Bundle<Simd, kRunVectors>;

struct RunInput : Source {
  RunValues operator()(Coord where) const {
    const float* first = address<float>(where);
    if (!moves) return RunValues(*first);
    RunValues values;
    SKERRY_UNROLL for (int i = 0; i < kRunVectors; ++i) values.of[i].v = hn::LoadU(df, first + i * kLanes);
    return values;
  }

  bool moves;
};

// Where the first input is dense along the row, and the others are the same along it.
template <class Op, size_t... kInput>
HWY_FLATTEN HWY_NOINLINE void by_runs(const Op op, const IndexPiece& piece, int64_t count, Coord where,
                                      float* HWY_RESTRICT out) {
  const int64_t first = where.axis[3];
  for (int row = 0; row < piece.rows; ++row, out += piece.out_stride) {
    RunInput in[] = {{piece.inputs[kInput], kInput == 0}...};
    ((in[kInput].data = static_cast<const float*>(in[kInput].data) + row * piece.row_steps[kInput]), ...);
    for (int64_t done = 0; done < count; done += kRunLanes) {
      const int64_t at = std::min(done, count - kRunLanes);
      where.axis[3] = first + at;
      const RunValues results = op.template at<RunValues>(where, in[kInput]...);
      SKERRY_UNROLL for (int i = 0; i < kRunVectors; ++i) {
        __builtin_prefetch(in[0].template address<float>(where) + i * kLanes + kAhead);
        __builtin_prefetch(out + at + i * kLanes + kAhead, 1);
        hn::StoreU(results.of[i].v, df, out + at + i * kLanes);
      }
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
        if (along.count >= kRunLanes && ((along.steps[kInput] == (kInput == 0 ? 1 : 0)) && ...)) {
          by_runs<Op, kInput...>(op, piece, along.count, where, out + done);
        } else {
          by_vectors<Op, kInput...>(op, piece, along, where, out + done);
        }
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

HWY_INLINE Floats blend(Floats own, Floats weight, Floats next, Floats next_weight) {
  return hn::IfThenElse(next_weight == hn::Zero(df), own, hn::MulAdd(own, weight, next * next_weight));
}

// x may be read up to `end`. Lanes that come from within one vector are shuffled out of it.
void blend_across(const Blends& across, const float* x, int32_t end, float* HWY_RESTRICT out) {
  const int64_t count = std::ssize(across.source);
  const int32_t* sources = across.source.data();
  const float *weights = across.weight.data(), *next_weights = across.next_weight.data();
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats next_weight = hn::LoadU(df, next_weights + i);
    const Ints own = hn::LoadU(di, sources + i);
    const Ints next = own - hn::VecFromMask(di, hn::RebindMask(di, next_weight > hn::Zero(df)));
    const int32_t first = std::min(sources[i], end - kLanes);
    const bool near = std::min(sources[i + kLanes - 1] + 1, end - 1) < first + kLanes;
    __builtin_prefetch(x + first + kAhead);
    const auto read = [&](Ints places) HWY_ATTR {
      return near ? hn::TableLookupLanes(hn::LoadU(df, x + first), hn::IndicesFromVec(df, places - hn::Set(di, first)))
                  : hn::GatherIndex(df, x, places);
    };
    hn::StoreU(blend(read(own), hn::LoadU(df, weights + i), read(next), next_weight), df, out + i);
  }
}

// Each source row is blended across once, and serves all the rows that lie next to it.
void upscale(const UpscalePiece& piece) {
  const int64_t padded = std::ssize(piece.across.source), columns = piece.columns;
  const int32_t width = piece.plane.shape.axis[3];
  const int64_t stride = piece.plane.strides.axis[3];
  int32_t held[2] = {-1, -1};
  const auto line = [&](int32_t row) HWY_ATTR {
    float *blended = piece.room + row % 2 * padded, *staged = piece.room + 2 * padded;
    if (std::exchange(held[row % 2], row) == row) return blended;
    const float* x = piece.plane.address<float>({{0, 0, row, 0}});
    const bool stages = stride != 1 || width < kLanes;
    for (int32_t i = 0; stages && i < width; ++i) staged[i] = x[i * stride];
    blend_across(piece.across, stages ? staged : x, std::max(width, kLanes), blended);
    return blended;
  };
  float* out = piece.out;
  for (int64_t row = piece.first_row; row < piece.first_row + piece.rows; ++row, out += columns) {
    const float weight = piece.down.weight[row], next_weight = piece.down.next_weight[row];
    const float *own = line(piece.down.source[row]), *next = line(piece.down.source[row] + (next_weight > 0 ? 1 : 0));
    const auto result = [&](int64_t i) HWY_ATTR {
      return blend(hn::LoadU(df, own + i), hn::Set(df, weight), hn::LoadU(df, next + i), hn::Set(df, next_weight));
    };
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) {
      __builtin_prefetch(out + i + kAhead, 1);
      hn::StoreU(result(i), df, out + i);
    }
    if (i < columns) hn::StoreN(result(i), df, out + i, columns - i);
  }
}

}  // namespace

void add_index(Kernels& kernels) {
  kernels.index = index;
  kernels.upscale = upscale;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
