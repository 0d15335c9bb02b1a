#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/table.h"
#include "files/hub.h"

namespace skerry::cli {
namespace {

class List : public Command {
 public:
  void declare(Options& options) override { add_json_flag(options, json_); }

  void run() override {
    Table table({"name", "format", "size"});
    auto items = nlohmann::ordered_json::array();
    for (const CachedModel& model : cached_models()) {
      table.add({model.name, model.format, format_bytes(model.bytes)});
      items.push_back(
          {{"name", model.name}, {"format", model.format}, {"bytes", model.bytes}, {"path", model.path.string()}});
    }
    json_ ? print_json(items) : table.print();
  }

 private:
  bool json_ = false;
};

const Registration<List> registration({.name = "list",
                                       .summary = "List the models in the Hugging Face cache and in Ollama's store",
                                       .example = "skerry list --json"});

}  // namespace
}  // namespace skerry::cli
