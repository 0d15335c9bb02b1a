// The checks that ops share. Their messages read "op: role must be ..., got ...".
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "graph/graph.h"

namespace skerry {

// No size is negative, and the bytes can be counted without overflow.
void check_sizes(std::string_view op, const Shape& shape);

void check_present(std::string_view op, std::string_view role, const Tensor& tensor);

// It has this type, and the layout that the host would give it.
void check_values(std::string_view op, std::string_view role, const Tensor& tensor, Type type = Type::F32);

// Its values, and that it has a last axis.
void check_rows(std::string_view op, const Tensor& x, Type type = Type::F32);

// Gives the axis counted from the front.
int check_axis(std::string_view op, const Shape& shape, int axis);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

using portable::kAnySize;

void check_shape(std::string_view op, std::string_view role, const Tensor& tensor, const Shape& pattern);

// Its values and its shape.
void check_tensor(std::string_view op, std::string_view role, const Tensor& tensor, Type type, const Shape& pattern);

// A Use::matmul variable in a weight format, with a column.
void check_matrix(std::string_view op, const Tensor& weights, const Shape& pattern);

}  // namespace skerry
