#include "check/scene.h"

#include <fmt/format.h>

#include <algorithm>

namespace skerry::check {

void Stage::write_inputs(size_t run, const PlannedGraph& planned, std::span<std::byte> inputs) const {
  for (const auto& [input, values] : runs[run]) {
    std::ranges::copy(values.bytes, inputs.data() + planned.host_places[input.node()].offset);
  }
}

void Scene::write(const Tensor& input, HostTensor values) {
  require(values.bytes.size() == byte_size(input.type(), input.shape().elements()),
          "the case gives {} bytes for an input of {}", values.bytes.size(), input.shape());
  stages_.back().runs.back().push_back({input, std::move(values)});
}

Tensor Scene::random_input(const Shape& shape, float magnitude) {
  return input(shape, random.uniform(shape.elements(), -magnitude, magnitude));
}

Tensor Scene::variable(const HostTensor& values, Use use) {
  return graph().variable(std::make_shared<Variable>(Variable{fmt::format("{}{}", values.type, values.shape),
                                                              values.type, values.shape, use, [=] { return values; }}));
}

Tensor Scene::random_variable(const Shape& shape, float low, float high) {
  return variable(HostTensor::from(Type::F32, shape, random.uniform(shape.elements(), low, high)), Use::plain);
}

Tensor Scene::random_weights(Type type, const Shape& shape, Use use) {
  return variable(random.weights(type, shape), use);
}

void Scene::expect(const Tensor& value, std::string name, Zeros zeros) {
  stages_.back().results.push_back({std::move(name), graph().output(value), zeros});
}

}  // namespace skerry::check
