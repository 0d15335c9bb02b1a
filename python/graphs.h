#pragma once

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "skerry/tensors.h"

namespace skerry::python {

// A plan's arguments and results are in these orders.
struct PyGraph {
  Graph graph;
  std::vector<Tensor> inputs, outputs;
};

struct PyTensor {
  Tensor tensor;
  nb::object graph;  // keeps it alive
};

using Sizes = nb::typed<nb::tuple, int, nb::ellipsis>;

inline Sizes sizes_of(const Shape& shape) { return nb::tuple(nb::cast(std::vector(shape.begin(), shape.end()))); }

}  // namespace skerry::python
