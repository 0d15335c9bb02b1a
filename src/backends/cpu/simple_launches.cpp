// The launchers of portable ops, get_rows and sampling.
#include <algorithm>
#include <utility>

#include "backends/cpu/launch.h"
#include "backends/cpu/packing.h"

namespace skerry::cpu {
namespace {

using portable::Coord;
using portable::kMaxRank;

constexpr int kMaxInputs = 4;
constexpr int64_t kStagedElements = 1024;

Coord coord_of(int64_t index, const Coord& shape) {
  Coord where{};
  for (int axis = kMaxRank - 1; axis >= 0; index /= shape.axis[axis--]) where.axis[axis] = index % shape.axis[axis];
  return where;
}

int64_t offset_of(const Coord& where, const Coord& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < kMaxRank; ++axis) offset += where.axis[axis] * strides.axis[axis];
  return offset;
}

// How many elements in a row all inputs hold at even steps: the last axes, for as long as each continues the next.
int64_t even_run(const MapStep& step) {
  const Coord shape = step.out.shape.padded(1);
  int64_t run = shape.axis[kMaxRank - 1];
  for (int axis = kMaxRank - 2; axis >= 0; run *= shape.axis[axis--]) {
    for (const Operand& input : step.inputs) {
      const Coord strides = input.strides.padded(0);
      if (shape.axis[axis] > 1 && strides.axis[axis] != run * strides.axis[kMaxRank - 1]) return run;
    }
  }
  return run;
}

// Inputs that are not dense along the run are staged, so that the kernel sees only vectors.
void map_range(const MapStep& step, int64_t run, const Frame& frame, int64_t begin, int64_t end, float* staged) {
  const Coord shape = step.out.shape.padded(1);
  for (int64_t count = 0; begin < end; begin += count) {
    count = std::min({end - begin, run - begin % run, kStagedElements});
    const Coord where = coord_of(begin, shape);
    const float* inputs[kMaxInputs];
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Coord strides = step.inputs[i].strides.padded(0);
      inputs[i] = frame.at(step.inputs[i]) + offset_of(where, strides);
      if (const int64_t stride = strides.axis[kMaxRank - 1]; stride != 1) {
        float* copy = staged + i * kStagedElements;
        for (int64_t j = 0; j < count; ++j) copy[j] = inputs[i][j * stride];
        inputs[i] = copy;
      }
    }
    frame.kernels.map(step.op, inputs, count, frame.at(step.out) + begin);
  }
}

// What an index op reads an input through.
struct IndexInput {
  IndexInput(const Operand& operand, const Frame& frame)
      : shape(operand.shape.padded(1)),
        strides(operand.strides.padded(0)),
        data(frame.at<void>(operand)),
        integers(operand.type == Type::I32) {}

  float operator()(const Coord& where) const {
    const int64_t i = offset_of(where, strides);
    return integers ? static_cast<float>(static_cast<const int32_t*>(data)[i]) : static_cast<const float*>(data)[i];
  }

  Coord shape, strides;
  const void* data;
  bool integers;
};

template <class Op, size_t... kInput>
void run_index(const Op& op, const IndexStep& step, const Frame& frame, std::index_sequence<kInput...>) {
  constexpr int64_t kCost = 8;  // of an element without vectors
  const std::array<IndexInput, Op::kInputs> inputs{IndexInput(step.inputs[kInput], frame)...};
  const Coord shape = step.out.shape.padded(1);
  float* out = frame.at(step.out);
  frame.for_ranges(step.out.shape.elements(), kCost, [&](int64_t begin, int64_t end, int) {
    Coord where = coord_of(begin, shape);
    for (int64_t i = begin; i < end; ++i) {
      out[i] = op.template at<float>(where, inputs[kInput]...);
      for (int axis = kMaxRank - 1; axis >= 0 && ++where.axis[axis] == shape.axis[axis]; --axis) where.axis[axis] = 0;
    }
  });
}

void get_row(const Operand& table, int32_t row, const Frame& frame, std::span<float> out) {
  const std::byte* rows = frame.at<std::byte>(table);
  if (row < 0 || row >= table.shape[0]) {
    std::ranges::fill(out, 0.0f);
  } else if (table.variable && table.variable->use == Use::matmul) {
    const BandShape band{table.type, frame.kernels.band_rows(), table.shape[1]};
    unpack_row(band, rows + row / band.rows * band.bytes(), row % band.rows, out.data());
  } else {
    unpack(table.type, rows + row * byte_size(table.type, table.shape[1]), out);
  }
}

}  // namespace

Launch make_launch(const MapStep& step, const Machine&) {
  std::visit([]<class Op>(const Op&) { static_assert(Op::kInputs <= kMaxInputs); }, step.op);
  const auto run = [step, run = even_run(step)](const Frame& frame) {
    frame.for_ranges(step.out.shape.elements(), 1, [&](int64_t begin, int64_t end, int thread) {
      map_range(step, run, frame, begin, end, frame.thread_memory(thread));
    });
  };
  return {.run = run, .thread_bytes = kMaxInputs * kStagedElements * sizeof(float)};
}

Launch make_launch(const IndexStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    std::visit([&]<class Op>(const Op& op) { run_index(op, step, frame, std::make_index_sequence<Op::kInputs>()); },
               step.op);
  }};
}

Launch make_launch(const RowStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const int64_t columns = step.out.shape.padded(1).axis[kMaxRank - 1];
    frame.for_ranges(step.out.shape.rows(), columns, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        frame.kernels.map_row(step.op, frame.at(step.x) + row * columns, columns, frame.at(step.out) + row * columns);
      }
    });
  }};
}

Launch make_launch(const GetRowsStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const int64_t columns = step.out.shape[1];
    frame.for_ranges(step.out.shape[0], columns, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        get_row(step.table, frame.at<int32_t>(step.indices)[i], frame,
                std::span(frame.at(step.out) + i * columns, columns));
      }
    });
  }};
}

Launch make_launch(const SampleStep& step, const Machine&) {
  const int64_t vocabulary = step.logits.shape[1], count = step.adjustments.shape[1];
  const auto run = [=](const Frame& frame) {
    frame.for_each(step.logits.shape[0], [&](int64_t row, int thread) {
      const std::span adjustments(frame.at<portable::LogitAdjustment>(step.adjustments) + row * count, count);
      frame.at<int32_t>(step.out)[row] = frame.kernels.sample(
          frame.at(step.logits) + row * vocabulary, static_cast<int32_t>(vocabulary),
          frame.at<portable::SamplingRow>(step.options)[row], adjustments, frame.thread_memory(thread));
    });
  };
  return {.run = run, .thread_bytes = 2 * (vocabulary + 2 * kMaxLanes) * sizeof(float)};
}

}  // namespace skerry::cpu
