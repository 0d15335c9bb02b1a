// run_op DEVICE OP [NUMBER...] applies one op for tests/ops/test_*.py. It reads tensors from standard input and writes
// the results to standard output, each as 64-bit words (1 for i32, the rank, the sizes) and then its elements.
#include <cstdio>
#include <string>

#include "backends/devices.h"
#include "graph/ops.h"
#include "plan/plan.h"

namespace skerry {
namespace {

struct Call {
  Graph graph;
  std::vector<Tensor> in;
  std::vector<std::vector<uint32_t>> values;  // of the inputs
  std::vector<double> numbers;

  const Tensor& operator[](int i) const { return in.at(i); }
  float real(int i) const { return static_cast<float>(numbers.at(i)); }
  template <class T = int64_t>
  T whole(int i) const {
    return static_cast<T>(static_cast<int64_t>(numbers.at(i)));
  }
  Shape shape(int first, int count) const {
    Shape sizes;
    while (sizes.rank() < count) sizes = sizes.appended(whole(first + sizes.rank()));
    return sizes;
  }
  Shape shape() const { return shape(0, static_cast<int>(numbers.size())); }
  Sliding sliding(int i) const { return {whole(i), whole(i + 1), whole(i + 2)}; }
  Window window(int i) const { return {whole(i), whole(i + 1), whole(i + 2)}; }
};

using Results = std::vector<Tensor>;

Tensor constant(Graph& graph, const std::vector<float>& values) {
  HostTensor host = HostTensor::from(Type::F32, {std::ssize(values)}, values);
  return graph.variable(
      std::make_shared<Variable>("constant", host.type, host.shape, Use::plain, [=] { return host; }));
}

Tensor as_weights(Call& c, int input) {
  HostTensor host = HostTensor::from(Type::F32, c[input].shape(), c.values.at(input));
  return c.graph.variable(
      std::make_shared<Variable>("weights", host.type, host.shape, Use::matmul, [=] { return host; }));
}

Tensor yarn_table(Call& c) {
  std::vector<float> frequencies = rope_frequencies(c.whole(0), c.real(1));
  const Yarn yarn{c.real(2), c.whole(3)};
  yarn.stretch(frequencies, c.real(1));
  return rope_table(c[0], constant(c.graph, frequencies), yarn.magnitude());
}

// q, k, v, positions, horizons, sinks and any mask, of one sequence. The second half of the heads reads what the first
// stored, and may score its blocks in place of attending.
Tensor attend(Call& c, bool scores = false) {
  const Shape& kv = c[1].shape();
  const int64_t pages = kv[0] / 16 + 1, half = c[0].shape()[1] / 2;
  const auto cache = [&](Type type) {
    return c.graph.variable(std::make_shared<Variable>("cache", type, Shape{pages, kv[1], 16, kv[2]}, Use::cache));
  };
  const PagedCache caches{cache(c.whole<Type>(0)), cache(c.whole<Type>(1))};
  const PagedBatch batch{c[3], cast(fill(c.graph, {kv[0]}, 0), Type::I32),
                         reshape(cast(arange(c.graph, pages), Type::I32), {1, pages}), false, c[4]};
  const AttentionOptions options{c.real(2), c.whole<int32_t>(3), c.real(4), c.real(5), c.whole<int32_t>(6)};
  const Tensor mask = c.in.size() > 6 ? c[6] : Tensor(), rest = slice(c[0], 1, half, half);
  const Tensor storing = attention(slice(c[0], 1, 0, half), c[1], c[2], caches, batch, options, c[5], mask);
  if (scores) return block_scores(rest, caches.keys, batch, options.mask_block);
  return concat(storing, attention(rest, {}, {}, caches, batch, options, c[5], mask), 1);
}

// A broadcast is huge without a huge input. Only the last rows of a result come back.
Tensor huge(const Call& c) { return broadcast(c[0], {c.whole(0), c[0].shape()[0]}); }
Tensor last_rows(const Tensor& x) { return slice(x, 0, x.shape()[0] - 2, 2); }

// One sequence, from position 0. Its tokens go in two batches, which the first number divides.
Tensor delta_net_in_two(Call& c) {
  const int64_t tokens = c[0].shape()[0], cut = c.whole(0), heads = c[3].shape()[1], size = c[3].shape()[2];
  const auto state = [&](const Shape& shape) {
    return c.graph.variable(std::make_shared<Variable>("state", Type::F32, shape, Use::state));
  };
  const auto zeros = [&](const Shape& shape) { return cast(fill(c.graph, shape, 0), Type::I32); };
  const RecurrentState slot{state({1, c[4].shape()[1], c[4].shape()[0]}), state({1, heads, size, c.whole(1)}),
                            zeros({1, 2})};
  const auto batch = [&](int64_t first, int64_t count) {
    const auto part = [&](int i) { return slice(c[i], 0, first, count); };
    return delta_net({part(0), part(1), part(2), part(3)}, {c[4], c[5], c[6], c[7], c.real(2)}, slot,
                     {cast(arange(c.graph, count, static_cast<float>(first)), Type::I32), zeros({count})});
  };
  const Tensor first = batch(0, cut);
  return concat(first, batch(cut, tokens - cut), 0);
}

Tensor apply_named(const std::string& name, Call& c) {
#define SKERRY_MAP(Op) \
  if (name == op_name(MapOp(portable::Op{}))) return map(portable::Op{}, c.in);
  SKERRY_MAP_OPS(SKERRY_MAP)
  if (name == "cast") return cast(cast(c[0], c.whole<Type>(0)), c.whole<Type>(1));
  if (name == "fill") return fill(c.graph, c.shape(1, 2), c.real(0));
  if (name == "arange") return arange(c.graph, c.whole(0), c.real(1), c.real(2));
  if (name == "concat") return concat(c[0], c[1], c.whole<int>(0));
  if (name == "repeat") return repeat(c[0], c.shape());
  if (name == "pad") return pad(c[0], c.shape(1, 2), c.shape(3, 2), c.whole<Padding>(0));
  if (name == "roll") return roll(c[0], c.shape());
  if (name == "tri") return tri(c[0], c.whole<Triangle>(0));
  if (name == "diag") return diag(c[0]);
  if (name == "take") return take(c[0], c[1]);
  if (name == "keep_bits") return keep_bits(c[0], c[1]);
  if (name == "set_rows") return set_rows(c[0], c[1], c[2]);
  if (name == "sum") return sum(c[0]);
  if (name == "mean") return mean(c[0]);
  if (name == "cumsum") return cumsum(c[0]);
  if (name == "argsort") return argsort(c[0], c.whole<Order>(0));
  if (name == "top_k") return top_k(c[0], c.whole(0));
  if (name == "argmax") return argmax(c[0]);
  if (name == "add_normed") return add_normed(c[0], c[1], c[2], c.real(0));
  if (name == "rms_norm") return rms_norm(c[0], c.real(0));
  if (name == "layer_norm") return layer_norm(c[0], c.real(0));
  if (name == "l2_norm") return l2_norm(c[0], c.real(0));
  if (name == "group_norm") return group_norm(c[0], c.whole(0), c.real(1));
  if (name == "softmax") return softmax(c[0]);
  if (name == "masked_softmax") return softmax(c[0], {c.real(0), c[1], c.real(1), c.in.size() > 2 ? c[2] : Tensor()});
  if (name == "batched_matmul") return batched_matmul(c[0], c[1]);
  if (name == "expert_matmul") return expert_matmul(c[0], as_weights(c, 1), c[2]);
  if (name == "add_expert_bias") return add_expert_bias(c[0], c[1], c[2]);
  if (name == "mix_experts") return mix_experts(c[0], c[1]);
  if (name == "outer") return outer(c[0], c[1]);
  if (name == "solve_triangular") return solve_triangular(c[0], c[1]);
  if (name == "conv1d") return conv1d(c[0], c[1], c.sliding(1), c.whole(0));
  if (name == "conv2d") return conv2d(c[0], c[1], c.sliding(1), c.sliding(4), c.whole(0));
  if (name == "conv_transpose1d") return conv_transpose1d(c[0], c[1], c.sliding(1), c.whole(0));
  if (name == "conv_transpose2d") return conv_transpose2d(c[0], c[1], c.sliding(1), c.sliding(4), c.whole(0));
  if (name == "pool1d") return pool1d(c[0], c.whole<Pooling>(0), c.window(1));
  if (name == "pool2d") return pool2d(c[0], c.whole<Pooling>(0), c.window(1), c.window(4));
  if (name == "upscale") return upscale(c[0], c.whole(1), c.whole(2), c.whole<Interpolation>(0));
  if (name == "ssm_conv") return ssm_conv(c[0], c[1]);
  if (name == "delta_net") return delta_net_in_two(c);
  if (name == "rope") return rope(c[0], rope_table(c[1], c[2]), c.whole<RopePairs>(0));
  if (name == "attention") return attend(c);
  if (name == "block_scores") return attend(c, true);
  if (name == "best_blocks") return best_blocks(c[0], c.whole(0));
  if (name == "yarn_table") return yarn_table(c);
  if (name == "vision_rope_table") return vision_rope_table(c[0], c[1]);
  if (name == "sectioned_rope_table") {
    return sectioned_rope_table(c[0], c[1], {{c.numbers.begin() + 1, c.numbers.end()}, c.whole(0) != 0});
  }
  if (name == "huge_map") return last_rows(abs(huge(c)));
  if (name == "huge_move") return last_rows(roll(huge(c), {1}));
  if (name == "huge_sum") return last_rows(sum(huge(c)));
  if (name == "huge_argmax") return last_rows(argmax(huge(c)));
  if (name == "huge_index") return last_rows(arange(c.graph, c.whole(0) * c[0].shape()[0]));
  fail("no op is named {}", name);
}

Results results_of(const std::string& name, Call& c) {
  if (name == "route") {
    const auto [choices, shares] = route(c[0], c.whole(0), c.in.size() > 1 ? c[1] : Tensor());
    return {choices, shares};
  }
  if (name != "ssm_scan" && name != "gated_delta_rule") return {apply_named(name, c)};
  const auto [out, state] = (name == "ssm_scan" ? ssm_scan : gated_delta_rule)(c[0], c[1], c[2], c[3], c[4], c[5]);
  return {out, state};
}

template <class T>
std::vector<T> read(size_t count) {
  std::vector<T> values(count);
  values.resize(std::fread(values.data(), sizeof(T), count, stdin));
  return values;
}

void run(std::span<char*> arguments) {
  Call call;
  for (const char* number : arguments.subspan(3)) call.numbers.push_back(std::stod(number));
  for (std::vector<int64_t> head; (head = read<int64_t>(2)).size() == 2;) {
    call.in.push_back(call.graph.input(head[0] == 1 ? Type::I32 : Type::F32, Shape(read<int64_t>(head[1]))));
    call.values.push_back(read<uint32_t>(call.in.back().shape().elements()));
  }
  Results results = results_of(arguments[2], call);
  for (Tensor& result : results) result = call.graph.output(result);

  const std::shared_ptr<Device> device = open_device(arguments[1]);
  Plan plan(call.graph, *device);
  for (size_t i = 0; i < call.in.size(); ++i) {
    std::ranges::copy(call.values[i], plan.input<uint32_t>(call.in[i]).begin());
  }
  plan.run();
  for (const Tensor& result : results) {
    std::vector<int64_t> head{result.type() == Type::I32, result.shape().rank()};
    head.insert(head.end(), result.shape().begin(), result.shape().end());
    std::fwrite(head.data(), sizeof(int64_t), head.size(), stdout);
    std::fwrite(plan.output<uint32_t>(result).data(), sizeof(uint32_t), result.shape().elements(), stdout);
  }
}

}  // namespace
}  // namespace skerry

int main(int count, char** arguments) {
  try {
    skerry::require(count >= 3, "usage: run_op DEVICE OP [NUMBER...]");
    skerry::run({arguments, static_cast<size_t>(count)});
  } catch (const skerry::Error& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
