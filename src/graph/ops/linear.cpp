// Products and recurrences of computed tensors.
#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

void check_matrices(std::string_view op, const Tensor& a, const Tensor& b) {
  check_values(op, "a", a);
  check_values(op, "b", b);
  require(a.shape().rank() >= 2 && b.shape().rank() >= 2 && a.shape()[-1] == b.shape()[-2],
          "{}: a and b must be [..., m, k] and [..., k, n], got {} and {}", op, a.shape(), b.shape());
}

Shape batch_of(const Tensor& x) { return Shape(std::span(x.shape().begin(), x.shape().end() - 2)); }

Tensor over_batch(const Tensor& x, const Shape& batch) {
  return broadcast(x, batch.appended(x.shape()[-2]).appended(x.shape()[-1]));
}

// a [batch, n, n], b [batch, n, columns]. A system that is too long for a scan's state is solved by halves.
Tensor solve_batch(const Tensor& a, const Tensor& b) {
  const int64_t batch = b.shape()[0], n = b.shape()[1], columns = b.shape()[2];
  if (n <= portable::kMaxStateSize) {
    const Tensor zeros = fill(a.graph(), {batch, 1, columns, n}, 0);
    return scan(portable::ForwardSubstitution{}, {reshape(b, {batch, n, 1, columns}), a}, zeros).out;
  }
  const int64_t half = n / 2, rest = n - half;
  const Tensor top = slice(a, 1, 0, half), bottom = slice(a, 1, half, rest);
  const Tensor first = solve_batch(slice(top, 2, 0, half), slice(b, 1, 0, half));
  const Tensor known = batched_matmul(slice(bottom, 2, 0, half), reshape(first, {batch, half, columns}));
  return concat(first, solve_batch(slice(bottom, 2, half, rest), slice(b, 1, half, rest) - known), 1);
}

}  // namespace

Tensor batched_matmul(const Tensor& a, const Tensor& b) {
  check_matrices("batched_matmul", a, b);
  const Shape batch = broadcast_shapes("batched_matmul", batch_of(a), batch_of(b));
  const Shape shape = batch.appended(a.shape()[-2]).appended(b.shape()[-1]);
  return a.graph().add({ProductOp{}, {over_batch(a, batch), over_batch(b, batch)}, Type::F32, shape});
}

Tensor outer(const Tensor& a, const Tensor& b) {
  for (const Tensor& x : {a, b}) {
    check_rows("outer", x);
    require(x.shape().rank() < portable::kMaxRank, "outer: the result needs one more axis than {}", x.shape());
  }
  Shape row = b.shape().appended(b.shape()[-1]);
  row[-2] = 1;
  return reshape(a, a.shape().appended(1)) * reshape(b, row);
}

Tensor solve_triangular(const Tensor& a, const Tensor& b) {
  check_matrices("solve_triangular", a, b);
  const int64_t n = a.shape()[-1], columns = b.shape()[-1];
  require(a.shape()[-2] == n, "solve_triangular: a must be square, got {}", a.shape());
  const Shape batch = broadcast_shapes("solve_triangular", batch_of(a), batch_of(b));
  const Tensor all_b = over_batch(b, batch);
  if (n == 0) return all_b;
  const int64_t count = batch.elements();
  return reshape(solve_batch(reshape(over_batch(a, batch), {count, n, n}), reshape(all_b, {count, n, columns})),
                 all_b.shape());
}

Tensor ssm_conv(const Tensor& x, const Tensor& weights) { return index(portable::SsmConv{}, {x, weights}); }

Scanned ssm_scan(const Tensor& state, const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                 const Tensor& c) {
  return scan(portable::SsmScan{}, {x, dt, a, b, c}, state);
}

Scanned gated_delta_rule(const Tensor& state, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& g,
                         const Tensor& beta) {
  return scan(portable::GatedDeltaRule{}, {v, q, k, g, beta}, state);
}

}  // namespace skerry
