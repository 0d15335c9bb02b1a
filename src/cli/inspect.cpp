#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "base/overloaded.h"
#include "cli/command.h"
#include "cli/model_options.h"
#include "cli/table.h"

namespace skerry::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMostBytes = 60, kMostItems = 6;  // shown of one value

struct Totals {
  int64_t tensors = 0, parameters = 0, bytes = 0;

  void add(const FileTensor& tensor) {
    tensors += 1;
    parameters += tensor.shape.elements();
    bytes += static_cast<int64_t>(byte_size(tensor.type, tensor.shape.elements()));
  }
};

// Text from a file may hold anything, and a terminal would obey its control characters.
std::string printable(std::string_view text) {
  const std::string escaped = fmt::format("{:?}", text);
  return escaped.substr(1, escaped.size() - 2);
}

std::string brief(const Metadata::Value& value) {
  const Overloaded item{[](const std::string& text) {
                          return fmt::format("{:?}{}", text.substr(0, kMostBytes),
                                             text.size() > kMostBytes ? "..." : "");
                        },
                        [](auto number) { return fmt::format("{}", number); }};
  const auto array = [&]<class T>(const std::vector<T>& items) {
    std::string text;
    for (size_t i = 0; i < std::min(items.size(), kMostItems); ++i) text += (i > 0 ? ", " : "") + item(T(items[i]));
    return items.size() > kMostItems ? fmt::format("[{}, ...] ({} items)", text, items.size()) : "[" + text + "]";
  };
  return std::visit(Overloaded{array, [&](const auto& scalar) { return item(scalar); }}, value);
}

void print_metadata(const ModelFile& model) {
  size_t width = 0;
  for (const auto& [key, value] : model.metadata.entries()) width = std::max(width, std::min<size_t>(key.size(), 60));
  for (const auto& [key, value] : model.metadata.entries()) {
    fmt::println("{:{}}  {}", printable(key), width, brief(value));
  }
}

void print_tensors(const ModelFile& model) {
  Table table({"tensor", "type", "shape", "size"});
  for (const FileTensor& tensor : model.tensors) {
    table.add({printable(tensor.name), info(tensor.type).name, format_as(tensor.shape),
               format_bytes(byte_size(tensor.type, tensor.shape.elements()))});
  }
  table.print();
}

void print_types(const ModelFile& model, const Totals& all) {
  std::map<Type, Totals> by_type;
  for (const FileTensor& tensor : model.tensors) by_type[tensor.type].add(tensor);
  Table table({"type", "tensors", "parameters", "size", "bits each"});
  const auto add_row = [&](const std::string& name, const Totals& totals) {
    table.add({name, std::to_string(totals.tensors), std::to_string(totals.parameters), format_bytes(totals.bytes),
               fmt::format("{:.2f}", 8.0 * totals.bytes / std::max<int64_t>(totals.parameters, 1))});
  };
  for (const auto& [type, totals] : by_type) add_row(info(type).name, totals);
  add_row("all", all);
  table.print();
}

Json describe(const ModelFile& model, const Totals& all) {
  Json::object_t metadata;
  for (const auto& [key, value] : model.metadata.entries()) {
    // The keys are unique, so this skips the search that ordered_json makes for each.
    metadata.emplace_back(key, std::visit([](const auto& stored) { return Json(stored); }, value));
  }
  Json tensors = Json::array();
  for (const FileTensor& tensor : model.tensors) {
    tensors.push_back({{"name", tensor.name},
                       {"type", info(tensor.type).name},
                       {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                       {"bytes", byte_size(tensor.type, tensor.shape.elements())}});
  }
  return {{"path", model.path.string()},
          {"parameters", all.parameters},
          {"bytes", all.bytes},
          {"metadata", std::move(metadata)},
          {"tensors", std::move(tensors)}};
}

class Inspect : public Command {
 public:
  void declare(Options& options) override {
    options.add("MODEL", model_, "A GGUF file, a safetensors folder or a hub name").required();
    options.add("--tensors", tensors_, "List every tensor too");
    add_json_flag(options, json_);
  }

  void run() override {
    const ModelFile model = open_model(model_);
    Totals all;
    for (const FileTensor& tensor : model.tensors) all.add(tensor);
    if (json_) return print_json(describe(model, all));
    print_metadata(model);
    if (tensors_) {
      fmt::println("");
      print_tensors(model);
    }
    fmt::println("");
    print_types(model, all);
  }

 private:
  std::string model_;
  bool tensors_ = false, json_ = false;
};

const Registration<Inspect> registration({.name = "inspect",
                                          .summary = "Show a model's metadata, types and tensors",
                                          .example = "skerry inspect model.gguf --tensors\n"
                                                     "skerry inspect HuggingFaceTB/SmolLM2-135M-Instruct --json"});

}  // namespace
}  // namespace skerry::cli
