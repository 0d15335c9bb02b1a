#include "skerry/tensors.h"

#include "graph/checks.h"

namespace skerry {

std::shared_ptr<Variable> make_variable(std::string name, HostTensor values, Use use) {
  const auto variable = std::make_shared<Variable>(Variable{std::move(name), values.type, values.shape, use});
  Graph().variable(variable);  // checks the shape against the type
  if (values.bytes.data() != nullptr) variable->source = [values = std::move(values)] { return values; };
  read_source(*variable);  // checks the size
  return variable;
}

std::shared_ptr<Variable> make_variable(std::string name, const Shape& shape, std::vector<float> values, Use use) {
  check_sizes(name, shape);
  require(std::ssize(values) == shape.elements(), "{}: {} needs {} values, got {}", name, shape, shape.elements(),
          values.size());
  return make_variable(std::move(name), HostTensor::from(Type::F32, shape, std::move(values)), use);
}

std::shared_ptr<Variable> read_variable(const ModelFile& file, std::string_view name, Use use) {
  const FileTensor* tensor = file.find(name);
  require(tensor != nullptr, "{} has no tensor named '{}'", file.path.string(), name);
  return std::make_shared<Variable>(Variable{tensor->name, tensor->type, tensor->shape, use, tensor->read});
}

}  // namespace skerry
