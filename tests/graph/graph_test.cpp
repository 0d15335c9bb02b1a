#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "graph/cache_types.h"
#include "graph/node.h"

namespace skerry {
namespace {

#define EXPECT_REFUSED(expression, message) EXPECT_EQ(refusal([&] { (void)(expression); }), message)

std::string refusal(const std::function<void()>& build) {
  try {
    build();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

class GraphTest : public testing::Test {
 protected:
  Tensor floats(const Shape& shape) { return graph.input(Type::F32, shape); }
  Tensor ints(const Shape& shape) { return graph.input(Type::I32, shape); }
  Tensor variable(Type type, const Shape& shape, Use use) {
    return graph.variable(std::make_shared<Variable>(Variable{"w", type, shape, use}));
  }
  Tensor attend(const Shape& q, const Shape& kv, const Shape& cache, int64_t positions = 2) {
    const PagedCache caches{variable(Type::F16, cache, Use::cache), variable(Type::F16, cache, Use::cache)};
    return attention(floats(q), floats(kv), floats(kv), caches, {ints({positions}), ints({2}), ints({1, 4})}, {});
  }

  Graph graph;
};

TEST_F(GraphTest, RefusesBadLeaves) {
  EXPECT_REFUSED(graph.input(Type::F16, {2}), "input: the type must be f32 or i32, got f16");
  EXPECT_REFUSED(floats({2, -3}), "input: sizes cannot be negative, got [2, -3]");
  EXPECT_REFUSED(floats({1LL << 32, 1LL << 32}),
                 "input: a tensor has at most 17592186044416 elements, got [4294967296, 4294967296]");
  EXPECT_REFUSED(variable(Type::Q4_K, {2, 96}, Use::matmul),
                 "w: the last size of [2, 96] must be a multiple of 256 for q4_k");
}

TEST_F(GraphTest, RefusesBadInputsOfPortableOps) {
  EXPECT_REFUSED(floats({2, 3}) + floats({2}), "add: cannot broadcast [2, 3] with [2]");
  EXPECT_REFUSED(gelu_tanh(ints({4})), "gelu_tanh: an input must be f32, got i32 [4]");
  EXPECT_REFUSED(silu(Tensor()), "silu: an input is missing");
  EXPECT_REFUSED(map(portable::Multiply{}, {floats({1})}), "multiply: expected 2 inputs, got 1");
  EXPECT_REFUSED(silu(variable(Type::F32, {2, 2}, Use::matmul)),
                 "silu: an input cannot be a matmul or cache variable, got one of [2, 2]");
  EXPECT_REFUSED(rms_norm(floats({}), 0), "rms_norm: x must have an axis, got a scalar");
  EXPECT_REFUSED(rope(floats({2, 1, 8}), floats({3, 4, 2}), RopePairs::adjacent),
                 "rope: the table must be [2, any, 2], got [3, 4, 2]");
  EXPECT_REFUSED(rope(floats({2, 1, 8}), floats({2, 5, 2}), RopePairs::adjacent),
                 "rope: 5 pairs do not fit in heads of size 8");
  Graph other;
  EXPECT_REFUSED(floats({1}) + other.input(Type::F32, {3}),
                 "an op's inputs must belong to one graph, and [3] does not");
}

TEST_F(GraphTest, RefusesBadMovesAndSorts) {
  EXPECT_REFUSED(concat(floats({2, 3}), floats({3, 3}), 1), "concat: b must be [2, any], got [3, 3]");
  EXPECT_REFUSED(concat(floats({2}), ints({3}), 0), "concat: b must be f32, got i32 [3]");
  EXPECT_REFUSED(concat(floats({2}), floats({2}), 1), "concat: [2] has no axis 1");
  EXPECT_REFUSED(pad(floats({2}), {-1}, {0}), "pad: an amount must be from 0 to 17592186044416, got -1");
  EXPECT_REFUSED(pad(floats({0}), {1}, {0}, Padding::reflect), "pad: an empty axis can be padded only with zeros");
  EXPECT_REFUSED(roll(floats({2}), {1, 1}), "roll: [1, 1] has more axes than [2]");
  EXPECT_REFUSED(repeat(floats({2}), {0}), "repeat: the counts must be positive, got [0]");
  EXPECT_REFUSED(tri(floats({2}), Triangle::lower), "tri: [2] has no axis -2");
  EXPECT_REFUSED(set_rows(floats({5, 4}), ints({2}), floats({3, 4})), "set_rows: rows must be [2, 4], got [3, 4]");
  EXPECT_REFUSED(top_k(floats({2, 3}), 4), "top_k: cannot pick 4 from rows of 3");
  EXPECT_REFUSED(argmax(floats({2, 0})), "argmax: cannot pick 1 from rows of 0");
  EXPECT_REFUSED(cast(floats({32}), Type::Q8_0), "cast: the types must be f32, f16, bf16 or i32, got q8_0");
}

TEST_F(GraphTest, RefusesBadLayers) {
  EXPECT_REFUSED(softmax(floats({2, 3}), {.mask = floats({4, 2, 3})}),
                 "masked_softmax: cannot broadcast [4, 2, 3] to [2, 3]");
  EXPECT_REFUSED(group_norm(floats({2, 5, 3}), 2, 0), "group_norm: cannot cut 5 channels into 2 groups");
  EXPECT_REFUSED(batched_matmul(floats({2, 3}), floats({2, 3})),
                 "batched_matmul: a and b must be [..., m, k] and [..., k, n], got [2, 3] and [2, 3]");
  EXPECT_REFUSED(conv1d(floats({1, 2, 4}), floats({3, 2, 5})),
                 "conv: a kernel that spans 5 does not fit in 4 with a padding of 0");
  EXPECT_REFUSED(conv1d(floats({1, 2, 4}), floats({3, 2, 1}), {.stride = 0}),
                 "conv: the stride must be from 1 to 262144, got 0");
  const Tensor keys = floats({1, 2, 1, 257}), v = floats({1, 2, 1, 1});
  EXPECT_REFUSED(gated_delta_rule(floats({1, 1, 1, 257}), keys, keys, v, v, floats({1, 2, 1})),
                 "gated_delta_rule: the state's last size must be from 1 to 256, got 257");
  EXPECT_REFUSED(sectioned_rope_table(ints({2, 3}), floats({8}), {{3, 3}}),
                 "rope_table: the sections must hold all 8 pairs, got 6");
}

TEST_F(GraphTest, RefusesBadViews) {
  EXPECT_REFUSED(reshape(floats({2, 3}), {4, -1}), "reshape: cannot make [4, -1] from [2, 3]");
  EXPECT_REFUSED(slice(floats({2, 3}), -1, 2, 2), "slice: 2 elements from 2 on do not fit in axis 1 of [2, 3]");
  EXPECT_REFUSED(slice(floats({2, 3}), 2, 0, 1), "slice: [2, 3] has no axis 2");
  EXPECT_REFUSED(permute(floats({2, 3}), {1, -1}), "permute: axis 1 of [2, 3] is named twice");
  EXPECT_REFUSED(slice(variable(Type::Q8_0, {2, 32}, Use::plain), 0, 0, 1),
                 "slice: x cannot be in a block format, got q8_0 [2, 32]");
}

TEST_F(GraphTest, RefusesBadInputsOfTunedOps) {
  EXPECT_REFUSED(matmul(floats({2, 64}), variable(Type::Q8_0, {5, 32}, Use::matmul)),
                 "matmul: x must be [any, 32], got [2, 64]");
  EXPECT_REFUSED(matmul(floats({2, 4}), floats({5, 4})),
                 "matmul: weights must be a Use::matmul variable in a weight format, got f32 [5, 4]");
  EXPECT_REFUSED(get_rows(floats({5, 4}), floats({2})), "get_rows: indices must be i32, got f32 [2]");
  EXPECT_REFUSED(sample(floats({2, 9}), ints({2, 5}), ints({2, 0, 3})), "sample: options must be [2, 6], got [2, 5]");

  EXPECT_EQ(attend({2, 4, 8}, {2, 2, 8}, {4, 2, 16, 8}).shape(), (Shape{2, 4, 8}));
  EXPECT_REFUSED(attend({2, 4, 12}, {2, 2, 12}, {4, 2, 16, 12}),
                 "attention: the head size must be a multiple of 8, up to 512, got 12");
  EXPECT_REFUSED(attend({2, 3, 8}, {2, 2, 8}, {4, 2, 16, 8}),
                 "attention: q's heads must be a multiple of k's, got 3 and 2");
  EXPECT_REFUSED(attend({2, 4, 8}, {2, 2, 8}, {4, 1, 16, 8}),
                 "attention: the key cache must be [any, 2, any, 8], got [4, 1, 16, 8]");
  EXPECT_REFUSED(attend({2, 4, 8}, {2, 2, 8}, {4, 2, 24, 8}),
                 "attention: the page size must be a power of two, at least 16, got 24");
  EXPECT_REFUSED(attend({2, 4, 8}, {2, 2, 8}, {4, 2, 16, 8}, 3), "attention: positions must be [2], got [3]");
  EXPECT_REFUSED(check_cache_types(Type::F16, Type::Q4_K, 256), "a cache must be f16, bf16, q8_0 or q4_0, got q4_k");
  EXPECT_REFUSED(check_cache_types(Type::Q8_0, Type::F16, 80),
                 "a q8_0 cache needs a head size that is a multiple of 32, got 80");
  EXPECT_REFUSED(check_cache_types(Type::BF16, Type::Q8_0, 64),
                 "a cache's keys and values must both be bf16 or neither, got bf16 and q8_0");
}

TEST_F(GraphTest, BroadcastsAsNumPyDoes) {
  EXPECT_EQ((floats({2, 1, 5}) * floats({3, 1})).shape(), (Shape{2, 3, 5}));
  EXPECT_EQ((floats({1}) + floats({4, 0})).shape(), (Shape{4, 0}));
}

TEST_F(GraphTest, ReshapeCopiesOnlyWhatStridesCannotExpress) {
  const Tensor x = floats({5, 48}), columns = slice(x, 1, 16, 16);
  const Tensor heads = reshape(columns, {5, -1, 8});
  EXPECT_EQ(heads.node(), x.node());
  EXPECT_EQ(heads.strides(), (Strides{48, 8, 1}));
  EXPECT_EQ(heads.offset(), 16);
  EXPECT_NE(reshape(columns, {-1}).node(), x.node());
}

int64_t place_of(const Tensor& x, int64_t index) {
  int64_t place = x.offset();
  for (int axis = x.shape().rank() - 1; axis >= 0; index /= x.shape()[axis--]) {
    place += index % x.shape()[axis] * x.strides()[axis];
  }
  return place;
}

TEST_F(GraphTest, ReshapedViewsKeepTheOrderOfTheirElements) {
  std::mt19937 random(1);
  const auto up_to = [&](int64_t limit) { return static_cast<int64_t>(1 + random() % limit); };
  int views = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    Tensor x = floats({up_to(4), up_to(6), up_to(6)});
    const int axis = trial % 3;
    x = slice(x, axis, 0, up_to(x.shape()[axis]));
    if (trial % 2 == 0) x = permute(x, {1, 2, 0});
    const int64_t count = x.shape().elements(), first = std::gcd(count, up_to(12));
    const Tensor y = reshape(x, {first, -1, std::gcd(count / first, up_to(12))});
    if (y.node() != x.node()) continue;
    views += is_dense(x) ? 0 : 1;
    for (int64_t i = 0; i < count; ++i) ASSERT_EQ(place_of(y, i), place_of(x, i)) << "trial " << trial;
  }
  EXPECT_GT(views, 100);
}

}  // namespace
}  // namespace skerry
