// Build a Graph from ops, compile it into a SplitPlan for some devices, and run that many times.
// Any failure is a skerry::Error. One thread at a time may use a graph, or a device and its plans.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/devices.h"  // open_device, list_devices
#include "files/model_file.h"  // open_model_file
#include "graph/ops.h"         // Graph, Tensor and every op
#include "plan/split_plan.h"   // SplitPlan, Plan, load_variable

namespace skerry {

// Weights, for Graph::variable. Those of a matmul need Use::matmul. Values without bytes stand for zeros.
std::shared_ptr<Variable> make_variable(std::string name, HostTensor values, Use use = Use::plain);
std::shared_ptr<Variable> make_variable(std::string name, const Shape& shape, std::vector<float> values,
                                        Use use = Use::plain);

// A tensor of a file, in the file's format. Nothing is read until a plan needs it.
std::shared_ptr<Variable> read_variable(const ModelFile& file, std::string_view name, Use use = Use::plain);

}  // namespace skerry
