// A Metal device on the simulator, with the record of every call that it makes.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>

#include "backends/metal/metal.h"
#include "graph/ops.h"
#include "metal/simulator/simulator.h"
#include "plan/plan.h"

namespace skerry::metal {

using simulator::Call;
using Names = std::vector<std::string>;

class Recorded : public testing::Test {
 protected:
  // Gives what was logged meanwhile.
  static std::string log_of(const std::function<void()>& action) {
    testing::internal::CaptureStderr();
    action();
    return testing::internal::GetCapturedStderr();
  }

  static std::string error_of(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  }

  // Gives the log.
  std::string open() {
    machine.observer = [this](const Call& call) {
      calls.push_back(call);
      return fault(call);
    };
    return log_of([&] { device = open_metal(simulator::open(machine), options); });
  }

  void open_and_forget_start_up() {
    open();
    calls.clear();
  }

  // The calls of these names, in order.
  Names order_of(const Names& names) const {
    Names found;
    for (const Call& call : calls) {
      if (std::ranges::count(names, call.name) > 0) found.push_back(call.name);
    }
    return found;
  }

  Names details_of(const std::string& name) const {
    Names found;
    for (const Call& call : calls) {
      if (call.name == name) found.push_back(call.detail);
    }
    return found;
  }

  size_t count_of(const std::string& name) const { return details_of(name).size(); }

  // Adds 1 to zeros `steps` times, each step reading the last one's result.
  Plan counting(int steps) {
    Tensor x = graph.input(Type::F32, {8});
    for (int i = 0; i < steps; ++i) x = x + 1.0f;
    graph.output(result = x);
    return {graph, *device};
  }

  // Of 64 rows and 64 columns, with each weight 0.5 and each activation 3.
  void expect_right_matmul(Type type, int64_t tokens) {
    const std::vector<uint16_t> halves(size_t{64} * 64, type == Type::BF16 ? 0x3f00 : 0x3800);
    const auto source = [=] { return HostTensor::from(type, {64, 64}, halves); };
    Graph own;
    const Tensor x = own.input(Type::F32, {tokens, 64});
    const Tensor y =
        matmul(x, own.variable(std::make_shared<Variable>(Variable{"w", type, {64, 64}, Use::matmul, source})));
    own.output(y);
    Plan plan(own, *device);
    std::ranges::fill(plan.input<float>(x), 3.0f);
    plan.run();
    EXPECT_EQ(std::ranges::count(plan.output<float>(y), 96.0f), tokens * 64);
  }

  simulator::Options machine;
  MetalOptions options;
  std::function<std::string(const Call&)> fault = [](const Call&) { return ""; };
  std::vector<Call> calls;
  std::shared_ptr<Device> device;
  Graph graph;
  Tensor result;
};

}  // namespace skerry::metal
