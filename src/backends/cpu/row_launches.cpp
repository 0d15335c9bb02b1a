// The launchers of the steps that work along rows: row ops, running sums and sorts. Very long rows are cut into pieces
// for threads to share. The cut follows from the length alone, so results do not depend on the number of threads.
#include <hwy/cache_control.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/pieces.h"
#include "portable/softmaxes.h"

namespace skerry::cpu {
namespace {

// A row up to this long stays in a core's cache from one pass to the next.
constexpr int64_t kLongestWhole = 1 << 17, kPieceColumns = 1 << 15;
// The pieces of a row op are shorter, so that the next can be fetched during a softmax's second pass over this one.
constexpr int64_t kFoldedColumns = 1 << 12;

// Finds the same stretch of a RowStep's inputs, row after row. What the last row had too is not staged again.
class RowReader {
 public:
  RowReader(const RowStep& step, const Frame& frame, int varying, int thread)
      : step_(step), frame_(frame), varying_(varying), room_(frame.thread_memory(thread)) {}

  const float* const* read(const Sources& in, int64_t index, int64_t count) {
    rows_[0] = frame_.at(step_.inputs[0]) + index;
    for (size_t i = 1; i < step_.inputs.size(); ++i) {
      const Coord where = portable::coord_of(index, in[0].shape);
      if (std::exchange(sources_[i], in[i].address<float>(where)) == in[i].address<float>(where)) continue;
      rows_[i] = std::cmp_less(i, varying_) ? staged(in[i], where, count, room_ + (i - 1) * count) : sources_[i];
    }
    return rows_;
  }

 private:
  const RowStep& step_;
  const Frame& frame_;
  int varying_;
  float* room_;
  const float *rows_[kMaxInputs] = {}, *sources_[kMaxInputs] = {};
};

using Folds = portable::Folds<float>;

template <class Term>
float fold_partials(portable::Fold fold, std::span<const Folds> partials, const Term& term) {
  double all = fold == portable::Fold::sum ? 0 : -HUGE_VAL;
  for (const Folds& one : partials) {
    all = fold == portable::Fold::sum ? all + term(one) : portable::larger<double>(all, term(one));
  }
  return static_cast<float>(all);
}

// Each pass leaves a partial fold for each piece.
Launch launch_in_pieces(const RowStep& step, int varying) {
  const int64_t columns = step.inputs[0].shape[-1], pieces = divide_up(columns, kFoldedColumns);
  const auto run = [=](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    const std::span partials(reinterpret_cast<Folds*>(frame.shared), pieces);
    const auto pass_over = [&](int64_t row, const RowPass& pass, int64_t count) {
      frame.for_ranges(count, kFoldedColumns / 4, [&](int64_t begin, int64_t end, int thread) {
        for (int64_t piece = begin; piece < end; ++piece) {
          const int64_t first = piece * kFoldedColumns, length = std::min(kFoldedColumns, columns - first);
          RowReader reader(step, frame, varying, thread);
          frame.kernels.map_next_row(
              step.op, reader.read(in, row * columns + first, length), varying, length, &pass,
              pass.finishes ? frame.at(step.out) + row * step.out.shape[-1] + first : partials[piece].of);
        }
        if (pass.streams) hwy::FlushStream();
      });
    };
    for (int64_t row = 0; row < step.out.shape.rows(); ++row) {
      RowPass pass{.columns = columns};
      visit_op(step.op, [&]<class Op>(const Op&, auto) {
        for (; pass.index < Op::kPasses; ++pass.index) {
          const bool rebases = portable::kIsSoftmax<Op> && pass.index == 1;
          if (!rebases) pass_over(row, pass, pieces);
          pass.folds.of[pass.index] = fold_partials(Op::fold(pass.index), partials, [&](const Folds& part) {
            return rebases ? portable::rebased(part, pass.folds.of[0]) : part.of[0];
          });
        }
        pass.finishes = true;
        pass.streams = step.out.shape.elements() >= kLargeElements;
        pass_over(row, pass, Op::kReduces ? 1 : pieces);
      });
    }
  };
  return {run, pieces * sizeof(Folds), (varying - 1) * kFoldedColumns * sizeof(float)};
}

constexpr size_t kSortBytes = sizeof(uint64_t) + sizeof(uint32_t);  // for each column

// Leaves the `wanted` least of the entries first, in order.
void keep_least(uint64_t* entries, int64_t count, int64_t wanted) {
  // Among few, counting has no branch to mispredict. No two entries are equal.
  if (constexpr int64_t kFew = 24; count <= kFew) {
    uint64_t given[kFew];
    const std::span few(given, std::copy_n(entries, count, given));
    for (const uint64_t entry : few) {
      entries[std::ranges::count_if(few, [=](uint64_t other) { return other < entry; })] = entry;
    }
    return;
  }
  if (count > 4 * wanted) std::nth_element(entries, entries + wanted - 1, entries + count);
  std::sort(entries, entries + (count > 4 * wanted ? wanted : count));
}

// The first `wanted` entries of the order, each a key above its place.
void sort_stretch(const SortStep& step, const Frame& frame, int64_t start, int64_t count, int64_t wanted,
                  uint64_t* entries) {
  const uint32_t* x = frame.at<uint32_t>(step.inputs[0]) + start;
  auto* keys = reinterpret_cast<uint32_t*>(entries + count);
  const int64_t first = frame.kernels.sort_keys(x, count, step.inputs[0].type == Type::I32, step.op.descending, keys);
  *entries = uint64_t{keys[first]} << 32 | first;
  if (wanted > 1) keep_least(entries, frame.kernels.candidates(keys, count, wanted, x + count, entries), wanted);
}

void store_places(const SortStep& step, const Frame& frame, int64_t row, const uint64_t* entries) {
  const int64_t wanted = step.out.shape[-1];
  std::transform(entries, entries + wanted, frame.at<int32_t>(step.out) + row * wanted,
                 [](uint64_t entry) { return static_cast<int32_t>(entry); });
}

// The first few of a row are among the first few of its pieces. The last piece also takes what is left over.
Launch launch_in_pieces(const SortStep& step) {
  const int64_t columns = step.inputs[0].shape[-1], wanted = step.out.shape[-1], pieces = columns / kPieceColumns;
  const auto run = [=](const Frame& frame) {
    auto* const all = reinterpret_cast<uint64_t*>(frame.shared);
    for (int64_t row = 0; row < step.out.shape.rows(); ++row) {
      frame.for_each(pieces, [&](int64_t piece, int thread) {
        const int64_t first = piece * kPieceColumns, count = piece + 1 < pieces ? kPieceColumns : columns - first;
        auto* const own = frame.thread_memory<uint64_t>(thread);
        sort_stretch(step, frame, row * columns + first, count, wanted, own);
        std::transform(own, own + wanted, all + piece * wanted, [=](uint64_t entry) { return entry + first; });
      });
      keep_least(all, pieces * wanted, wanted);
      store_places(step, frame, row, all);
    }
  };
  return {run, pieces * wanted * sizeof(uint64_t), 2 * kPieceColumns * kSortBytes};
}

}  // namespace

Launch make_launch(const RowStep& step, const Machine&) {
  const int64_t columns = step.inputs[0].shape[-1];
  const int varying = varying_inputs(step);
  if (columns > kLongestWhole) return launch_in_pieces(step, varying);
  const auto run = [=](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    frame.for_ranges(step.out.shape.rows(), columns, [&](int64_t begin, int64_t end, int thread) {
      RowReader reader(step, frame, varying, thread);
      for (int64_t row = begin; row < end; ++row) {
        frame.kernels.map_next_row(step.op, reader.read(in, row * columns, columns), varying, columns, nullptr,
                                   frame.at(step.out) + row * step.out.shape[-1]);
      }
    });
  };
  return {.run = run, .thread_bytes = (varying - 1) * columns * sizeof(float)};
}

Launch make_launch(const CumsumStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const int64_t columns = step.out.shape[-1];
    frame.for_ranges(step.out.shape.rows(), columns, [&](int64_t begin, int64_t end, int) {
      for (int64_t start = begin * columns; start < end * columns; start += columns) {
        frame.kernels.cumsum(frame.at(step.inputs[0]) + start, columns, frame.at(step.out) + start);
      }
    });
  }};
}

Launch make_launch(const SortStep& step, const Machine&) {
  const int64_t columns = step.inputs[0].shape[-1], wanted = step.out.shape[-1];
  if (columns > kLongestWhole && 8 * wanted <= kPieceColumns) return launch_in_pieces(step);
  const auto run = [=](const Frame& frame) {
    frame.for_ranges(step.out.shape.rows(), columns, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin; row < end; ++row) {
        sort_stretch(step, frame, row * columns, columns, wanted, frame.thread_memory<uint64_t>(thread));
        store_places(step, frame, row, frame.thread_memory<uint64_t>(thread));
      }
    });
  };
  return {.run = run, .thread_bytes = columns * kSortBytes};
}

}  // namespace skerry::cpu
