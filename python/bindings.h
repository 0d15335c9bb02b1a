#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>

#include "gil.h"
#include "graph/host_tensor.h"

namespace skerry::python {

namespace nb = nanobind;
using namespace nb::literals;
using without_gil = nb::call_guard<WithoutGil>;

// Whatever offers DLPack or the buffer protocol, with any strides.
using Array = nb::ndarray<nb::ro, nb::device::cpu>;
using NumpyArray = nb::ndarray<nb::numpy>;

Shape shape_of(const Array& array);

// float64 gives F32, and int64 gives I32.
Type type_of(const Array& array);

// Writes the values densely, as type_of(array). An integer that does not fit is an Error.
void copy_array(const Array& array, std::span<std::byte> out);

// A copy. NumPy has no bf16, so that is widened.
NumpyArray to_numpy(Type type, const Shape& shape, std::span<const std::byte> bytes);

void bind_graphs(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_models(nb::module_& module);

}  // namespace skerry::python
