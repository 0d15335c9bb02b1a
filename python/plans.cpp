// A lock is only ever waited for without the GIL, since its holder may need that to call an observer.
#include <fmt/format.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>

#include <mutex>
#include <set>

#include "graphs.h"

namespace skerry::python {
namespace {

struct PyDevice {
  explicit PyDevice(std::string_view name, int threads) : device(open_device(name, {.threads = threads})) {}

  std::shared_ptr<Device> device;
  std::shared_ptr<std::recursive_mutex> mutex = std::make_shared<std::recursive_mutex>();
};

using Mutexes = std::set<std::shared_ptr<std::recursive_mutex>>;

// Guards variables' homes, which plans on different devices may read and set.
const auto kLoading = std::make_shared<std::recursive_mutex>();

// Always in the same order, so that threads cannot deadlock.
template <class Work>
void exclusively(const Mutexes& mutexes, const Work& work) {
  const WithoutGil release;
  std::vector<std::unique_lock<std::recursive_mutex>> locks;
  for (const auto& mutex : mutexes) locks.emplace_back(*mutex);
  work();
}

class PyPlan {
 public:
  using Observer = std::function<void(Intermediate, NumpyArray)>;

  PyPlan(const PyGraph& graph, const std::optional<std::vector<PyDevice>>& given,
         const std::optional<std::function<bool(Intermediate)>>& watch)
      : graph_(nb::find(graph)), inputs_(graph.inputs), outputs_(graph.outputs) {
    Devices devices;
    for (const PyDevice& device : given ? *given : default_devices()) {
      devices.push_back(device.device);
      mutexes_.insert(device.mutex);
    }
    Mutexes all = mutexes_;
    all.insert(kLoading);
    exclusively(all, [&] {
      SplitGraph splits = [&] {
        const WithGil acquire;  // which is what guards the graph
        return split_graph(graph.graph, sites_of(devices), watch ? Watch(*watch) : Watch());
      }();
      plan_ = std::make_unique<SplitPlan>(std::move(splits), devices);
    });
  }

  ~PyPlan() {
    if (Py_IsInitialized() != 0) {
      exclusively(mutexes_, [&] { plan_.reset(); });
    } else {
      std::ignore = plan_.release();  // a daemon thread may have stopped for good with the device in hand
    }
  }

  std::vector<NumpyArray> run(const std::vector<Array>& arrays, const std::optional<Observer>& observer) {
    check(arrays);
    const SplitPlan::Observer observe = [&](const Intermediate& what, std::span<const std::byte> bytes) {
      const WithGil acquire;
      if (observer) (*observer)(what, to_numpy(what.type, what.shape, bytes));
    };
    std::vector<NumpyArray> results;
    exclusively(mutexes_, [&] {
      require(!running_, "an observer cannot run its own plan");
      running_ = true;
      const std::shared_ptr<void> at_end(nullptr, [&](void*) { running_ = false; });
      for (size_t i = 0; i < arrays.size(); ++i) copy_array(arrays[i], plan_->input<std::byte>(inputs_[i]));
      plan_->run(observe);
      const WithGil acquire;
      for (const Tensor& out : outputs_) {
        results.push_back(to_numpy(out.type(), out.shape(), plan_->output<std::byte>(out)));
      }
    });
    return results;
  }

  const SplitPlan& plan() const { return *plan_; }

 private:
  // One for the process, so that plans share their variables.
  static const std::vector<PyDevice>& default_devices() {
    static const auto* devices = new std::vector{PyDevice("auto", 0)};
    return *devices;
  }

  void check(const std::vector<Array>& arrays) const {
    require(arrays.size() == inputs_.size(), "the graph has {} inputs, got {}", inputs_.size(), arrays.size());
    for (size_t i = 0; i < arrays.size(); ++i) {
      const Type type = type_of(arrays[i]);
      const Shape shape = shape_of(arrays[i]);
      require(type == inputs_[i].type() && shape == inputs_[i].shape(), "input {} must be {} {}, got {} {}", i,
              inputs_[i].type(), inputs_[i].shape(), type, shape);
    }
  }

  nb::object graph_;
  std::vector<Tensor> inputs_, outputs_;
  Mutexes mutexes_;
  std::unique_ptr<SplitPlan> plan_;
  bool running_ = false;
};

}  // namespace

void bind_plans(nb::module_& module) {
  nb::class_<PyDevice>(module, "Device", "The name is auto, cpu, cuda, cuda:N, metal or reference.")
      .def(nb::init<std::string_view, int>(), "name"_a = "auto", "threads"_a = 0, without_gil())
      .def_prop_ro("name", [](const PyDevice& self) { return self.device->info().name; })
      .def_prop_ro("description", [](const PyDevice& self) { return self.device->info().description; })
      .def(
          "capture_next_run",
          [](const PyDevice& self, std::string_view path) {
            exclusively({self.mutex}, [&] { self.device->capture_next_run(std::string(path)); });
          },
          "path"_a, "Records the next run in a .gputrace at this path. Only metal can.")
      .def(
          "load",
          [](const PyDevice& self, Variable& variable) {
            exclusively({self.mutex, kLoading}, [&] { load_variable(variable, *self.device); });
          },
          "variable"_a, "Makes this the variable's home, so that the ops that read it run here.");

  nb::class_<Intermediate>(module, "Intermediate", "The whole result of an op. Its views share its node.")
      .def_ro("node", &Intermediate::node)
      .def_ro("op", &Intermediate::op)
      .def_prop_ro("shape", [](const Intermediate& self) { return sizes_of(self.shape); });

  nb::class_<PyPlan>(module, "Plan", "A graph compiled for some devices, of which the first is the chosen one.")
      .def(nb::init<const PyGraph&, const std::optional<std::vector<PyDevice>>&,
                    const std::optional<std::function<bool(Intermediate)>>&>(),
           "graph"_a, "devices"_a = nb::none(), "watch"_a = nb::none())
      .def("run", &PyPlan::run, "inputs"_a = nb::tuple(), "observer"_a = nb::none(),
           "Takes an array for each input, and gives one for each output. The observer gets each watched result.")
      .def_prop_ro("splits", [](const PyPlan& self) { return self.plan().splits().size(); })
      .def("__str__", [](const PyPlan& self) { return self.plan().describe(); });
}

}  // namespace skerry::python
