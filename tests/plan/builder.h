#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "backends/reference/reference.h"
#include "graph/ops.h"
#include "plan/plan.h"

namespace skerry {

class Builder : public testing::Test {
 protected:
  Tensor floats(const Shape& shape) { return graph.input(Type::F32, shape); }
  Tensor ints(const Shape& shape) { return graph.input(Type::I32, shape); }

  Tensor variable(const char* name, const Shape& shape, Type type = Type::F32, Use use = Use::plain) {
    return graph.variable(std::make_shared<Variable>(Variable{name, type, shape, use}));
  }

  Tensor constant(const Shape& shape, const std::vector<float>& values, Use use = Use::plain) {
    const auto source = [=] { return HostTensor::from(Type::F32, shape, values); };
    return graph.variable(std::make_shared<Variable>(Variable{"constant", Type::F32, shape, use, source}));
  }

  PagedCache cache(const Shape& shape) {
    return {variable("keys", shape, Type::F16, Use::cache), variable("values", shape, Type::F16, Use::cache)};
  }

  template <class T>
  static void write(Plan& plan, const Tensor& input, const std::vector<T>& values) {
    ASSERT_EQ(plan.input<T>(input).size(), values.size());
    std::ranges::copy(values, plan.input<T>(input).begin());
  }

  Graph graph;
  std::shared_ptr<Device> device = open_reference();
};

}  // namespace skerry
