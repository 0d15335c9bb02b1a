#include "graphs.h"

#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>

#include <algorithm>

#include "api/named_ops.h"

namespace skerry::python {
namespace {

// Gathers a call's arguments, and the graph that they belong to.
class Call {
 public:
  void add(std::string name, nb::handle object) { arguments_.push_back({std::move(name), value_of(object)}); }

  nb::object apply(const NamedOp& op) const {
    nb::list results;
    for (const Tensor& result : op.apply(arguments_)) results.append(PyTensor{result, graph_});
    return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
  }

 private:
  Value value_of(nb::handle object) {
    if (object.is_none()) return {};
    if (nb::isinstance<PyTensor>(object)) {
      const auto& tensor = nb::cast<const PyTensor&>(object);
      graph_ = tensor.graph;
      return tensor.tensor;
    }
    if (nb::isinstance<PyGraph>(object)) {
      graph_ = nb::borrow(object);
      return &nb::cast<PyGraph&>(object).graph;
    }
    if (std::string text; nb::try_cast(object, text)) return text;
    if (std::vector<int64_t> list; nb::try_cast(object, list)) return list;
    if (double number = 0; nb::try_cast(object, number)) return number;
    fail("an op takes tensors, numbers, lists of integers and names, got {}. An array must first become a Variable",
         nb::inst_name(object).c_str());
  }

  std::vector<Argument> arguments_;
  nb::object graph_;
};

void bind_ops(nb::module_ module) {
  for (const NamedOp& op : named_ops()) {
    const auto function = [&op](const nb::args& positional, const nb::kwargs& named) {
      Call call;
      for (const nb::handle value : positional) call.add("", value);
      for (const auto& [name, value] : named) call.add(nb::cast<std::string>(name), value);
      return call.apply(op);
    };
    module.def(op.name.c_str(), function, nb::sig(("def " + op.signature()).c_str()));
  }
}

void bind_operator(nb::class_<PyTensor>& type, const std::string& method, const char* op, bool reflected) {
  const auto function = [op, reflected](nb::handle self, nb::handle other) {
    Call call;
    call.add("", reflected ? other : self);
    call.add("", reflected ? self : other);
    return call.apply(find_op(op));
  };
  const std::string name = (reflected ? "__r" : "__") + method + "__";
  type.def(name.c_str(), function, nb::sig(("def " + name + "(self, other: Tensor | float, /) -> Tensor").c_str()));
}

void bind_tensor(nb::module_& module) {
  nb::class_<PyTensor> type(module, "Tensor", "A value in a graph, which has no numbers until a plan runs.");
  type.def_prop_ro("shape", [](const PyTensor& self) { return sizes_of(self.tensor.shape()); })
      .def_prop_ro("type", [](const PyTensor& self) { return info(self.tensor.type()).name; })
      .def_prop_ro("node", [](const PyTensor& self) { return self.tensor.node(); })
      .def("__neg__", [](const PyTensor& self) { return PyTensor{self.tensor * -1.0f, self.graph}; })
      .def("__repr__",
           [](const PyTensor& self) { return fmt::format("<Tensor {} {}>", self.tensor.type(), self.tensor.shape()); });
  type.attr("__array_ufunc__") = nb::none();  // or NumPy would make an array of tensors
  for (const auto& [method, op] :
       {std::pair("add", "add"), {"sub", "subtract"}, {"mul", "multiply"}, {"truediv", "divide"}}) {
    for (const bool reflected : {false, true}) bind_operator(type, method, op, reflected);
  }
}

std::shared_ptr<Variable> variable_of(const Array& array, std::string_view use, std::string name) {
  const Type type = type_of(array);
  std::vector<std::byte> bytes(byte_size(type, shape_of(array).elements()));
  copy_array(array, bytes);
  return make_variable(std::move(name), HostTensor::from(type, shape_of(array), std::move(bytes)), use_named(use));
}

void bind_variables(nb::module_& module) {
  nb::class_<Variable>(module, "Variable", "Weights or a cache. The use is plain, matmul, cache or state.")
      .def(nb::new_(&variable_of), "array"_a, "use"_a = "plain", "name"_a = "variable", "Copies an array.")
      .def_static(
          "zeros",
          [](const std::vector<int64_t>& shape, std::string_view type, std::string_view use, std::string name) {
            return make_variable(std::move(name), {type_named(type), Shape(shape)}, use_named(use));
          },
          "shape"_a, "type"_a = "f32", "use"_a = "plain", "name"_a = "zeros")
      .def_ro("name", &Variable::name)
      .def_prop_ro("shape", [](const Variable& self) { return sizes_of(self.shape); })
      .def_prop_ro("type", [](const Variable& self) { return info(self.type).name; });

  nb::class_<ModelFile>(module, "WeightFile", "The tensors of a GGUF file, or of a folder of safetensors.")
      .def(nb::new_([](const std::filesystem::path& path) { return new ModelFile(open_model_file(path)); }), "path"_a)
      .def_prop_ro("names",
                   [](const ModelFile& self) {
                     std::vector<std::string> names(self.tensors.size());
                     std::ranges::transform(self.tensors, names.begin(), &FileTensor::name);
                     return names;
                   })
      .def(
          "variable",
          [](const ModelFile& self, std::string_view name, std::string_view use) {
            return read_variable(self, name, use_named(use));
          },
          "name"_a, "use"_a = "plain", "A tensor in the file's own format.");
}

}  // namespace

void bind_graphs(nb::module_& module) {
  bind_tensor(module);
  bind_variables(module);
  nb::class_<PyGraph>(module, "Graph", "Records ops, and checks their shapes. It computes nothing.")
      .def(nb::init<>())
      .def(
          "input",
          [](PyGraph& self, const std::vector<int64_t>& shape, std::string_view type) {
            return PyTensor{self.inputs.emplace_back(self.graph.input(type_named(type), Shape(shape))), nb::find(self)};
          },
          "shape"_a, "type"_a = "f32", "The next argument of Plan.run, of f32 or i32.")
      .def(
          "variable",
          [](PyGraph& self, std::shared_ptr<Variable> variable) {
            return PyTensor{self.graph.variable(std::move(variable)), nb::find(self)};
          },
          "variable"_a)
      .def(
          "output",
          [](PyGraph& self, const PyTensor& value) { self.outputs.push_back(self.graph.output(value.tensor)); },
          "value"_a, "Makes a value the next result of Plan.run.");
  bind_ops(module.def_submodule("ops", "The ops that build a graph."));
}

}  // namespace skerry::python
