// The ops that copy elements from place to place.
#include <algorithm>

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

portable::Coord on_last_axes(std::string_view op, const Tensor& x, const Shape& amounts, int64_t elsewhere) {
  check_present(op, "x", x);
  require(amounts.rank() <= x.shape().rank(), "{}: {} has more axes than {}", op, amounts, x.shape());
  return amounts.padded(elsewhere);
}

}  // namespace

Tensor concat(const Tensor& a, const Tensor& b, int axis) { return rearrange(portable::Concat{axis}, {a, b}); }

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Padding mode) {
  return rearrange(portable::Pad{on_last_axes("pad", x, before, 0), on_last_axes("pad", x, after, 0), mode}, {x});
}

Tensor repeat(const Tensor& x, const Shape& times) {
  portable::Coord after = on_last_axes("repeat", x, times, 1);
  const portable::Coord sizes = x.shape().padded(1);
  for (int axis = 0; axis < portable::kMaxRank; ++axis) {
    require(after.axis[axis] > 0, "repeat: the counts must be positive, got {}", times);
    check_sizes("repeat", {sizes.axis[axis], after.axis[axis]});
    after.axis[axis] = (after.axis[axis] - 1) * sizes.axis[axis];
  }
  return rearrange(portable::Pad{{}, after, Padding::circular}, {x});
}

Tensor roll(const Tensor& x, const Shape& shifts) {
  return rearrange(portable::Roll{on_last_axes("roll", x, shifts, 0)}, {x});
}

Tensor tri(const Tensor& x, Triangle kept) { return rearrange(portable::Tri{kept}, {x}); }
Tensor diag(const Tensor& x) { return rearrange(portable::Diag{}, {x}); }
Tensor take(const Tensor& x, const Tensor& indices) { return rearrange(portable::Take{}, {x, indices}); }
Tensor keep_bits(const Tensor& x, const Tensor& bits) { return rearrange(portable::KeepBits{}, {x, bits}); }

// Each row looks for its writer, so no two threads write one place.
Tensor set_rows(const Tensor& table, const Tensor& indices, const Tensor& rows) {
  check_shape("set_rows", "the table", table, {kAnySize, kAnySize});
  check_tensor("set_rows", "indices", indices, Type::I32, {kAnySize});
  check_tensor("set_rows", "rows", rows, table.type(), {indices.shape()[0], table.shape()[1]});
  const Tensor places = rearrange(portable::LastPlaces{table.shape()[0]}, {argsort(indices), indices});
  return rearrange(portable::ReplaceRows{}, {table, rows, places});
}

}  // namespace skerry
