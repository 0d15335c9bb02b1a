#include "bindings.h"

NB_MODULE(_core, module) {
  using namespace skerry::python;
  nb::set_leak_warnings(false);  // a daemon thread or a default device may outlive the module
  const nb::exception<skerry::Error> error(module, "Error", PyExc_RuntimeError);
  module.attr("version") = SKERRY_VERSION;
  bind_graphs(module);
  bind_plans(module);
  bind_models(module);
}
