// The plain definitions of the generic steps, for any number type V: double for values, and one that tracks errors in
// the conformance suite. `in` holds the step's inputs as portable ops read them, and store(index, V) takes each result.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/reference/kernels.h"

namespace skerry::reference {

template <class V, class AnyStep>
std::vector<portable::Input<V>> inputs_of(const AnyStep& step, Memory& memory) {
  std::vector<portable::Input<V>> inputs;
  inputs.reserve(step.inputs.size());
  for (const Operand& input : step.inputs) inputs.push_back(input_at<V>(memory.address(input), input));
  return inputs;
}

// Calls visit(index, where) for each element, in order.
template <class Visit>
void for_each_element(const Shape& shape, const Visit& visit) {
  const portable::Coord size = shape.padded(1);
  portable::Coord where{};
  for (int64_t index = 0, count = shape.elements(); index < count; ++index) {
    visit(index, where);
    for (int axis = portable::kMaxRank - 1; axis >= 0 && ++where.axis[axis] == size.axis[axis]; --axis) {
      where.axis[axis] = 0;
    }
  }
}

double map_element(const MapOp& op, const double* arguments);

// Each element is looked up for itself, so this does not trust the lengths of runs.
void move_elements(const MoveStep& step, std::span<const portable::Source> in, bool writes_fill, uint32_t* out);

template <class V, class In, class Store>
void evaluate(const IndexStep& step, const std::vector<In>& in, const Store& store) {
  visit_op(step.op, [&]<size_t... kInput>(const auto& op, std::index_sequence<kInput...>) {
    for_each_element(step.out.shape, [&](int64_t index, portable::Coord where) {
      store(index, op.template at<V>(where, in[kInput]...));
    });
  });
}

template <class V, class In, class Store>
void evaluate(const RowStep& step, const std::vector<In>& in, const Store& store) {
  const int64_t width = step.inputs[0].shape[-1];
  const V count(static_cast<float>(width));
  visit_op(step.op, [&]<class Op, size_t... kInput>(const Op& op, std::index_sequence<kInput...>) {
    portable::Folds<V> folds{};
    for_each_element(step.out.shape, [&](int64_t index, portable::Coord where) {
      for (int32_t pass = 0; pass < Op::kPasses && where.axis[3] == 0; ++pass) {
        const bool sums = Op::fold(pass) == portable::Fold::sum;
        V total(sums ? 0 : -INFINITY);
        for (portable::Coord each = where; each.axis[3] < width; ++each.axis[3]) {
          const V term = op.term(pass, folds, count, in[kInput](each)...);
          total = sums ? total + term : portable::larger(total, term);
        }
        folds.of[pass] = total;
      }
      if constexpr (Op::kReduces) {
        store(index, op.finish(folds, count));
      } else {
        store(index, op.finish(folds, count, in[kInput](where)...));
      }
    });
  });
}

// Each part is one element.
template <class V>
struct ScanState {
  int32_t parts() const { return static_cast<int32_t>(elements.size()); }
  V get(int32_t part) const { return elements[part]; }
  void set(int32_t part, V value) { elements[part] = value; }
  V position(int32_t part) const { return V(static_cast<float>(part)); }
  V total(V value) const { return value; }

  template <class In>
  V row(const In& input, portable::Coord where, int32_t part) const {
    where.axis[3] = part;
    return input(where);
  }

  std::vector<V> elements;
};

template <class V, class In, class Store>
void evaluate(const ScanStep& step, const std::vector<In>& in, const Store& store) {
  const Shape &shape = step.inputs[0].shape, &states = step.inputs.back().shape;
  const portable::Coord strides = dense_strides(shape).padded(0);
  ScanState<V> state{std::vector<V>(states[3])};
  visit_op(step.op, [&]<size_t... kInput>(const auto& op, std::index_sequence<kInput...>) {
    for_each_element({states[0], states[1], states[2], 1}, [&](int64_t index, portable::Coord lane) {
      for (int32_t i = 0; i < state.parts(); ++i) state.set(i, state.row(in.back(), lane, i));
      for (int64_t token = 0; token < shape[1]; ++token) {
        const portable::Coord where{{lane.axis[0], token, lane.axis[1], lane.axis[2]}};
        store(offset_of(where, strides), op.template step<V>(state, where, in[kInput]...));
      }
      for (int32_t i = 0; i < state.parts(); ++i) store(shape.elements() + index * state.parts() + i, state.get(i));
    });
  });
}

template <class V, class In, class Store>
void evaluate(const CumsumStep& step, const std::vector<In>& in, const Store& store) {
  V total(0.0f);
  for_each_element(step.out.shape, [&](int64_t index, portable::Coord where) {
    total = where.axis[3] == 0 ? in[0](where) : total + in[0](where);
    store(index, total);
  });
}

template <class V, class In, class Store>
void evaluate(const ProductStep& step, const std::vector<In>& in, const Store& store) {
  for_each_element(step.out.shape, [&](int64_t index, portable::Coord where) {
    const auto [outer, inner, row, column] = where.axis;
    V total(0.0f);
    for (int64_t k = 0; k < in[0].shape.axis[3]; ++k) {
      total = total + in[0]({{outer, inner, row, k}}) * in[1]({{outer, inner, k, column}});
    }
    store(index, total);
  });
}

}  // namespace skerry::reference
