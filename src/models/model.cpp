#include "models/model.h"

#include <algorithm>
#include <map>

#include "files/file_checks.h"
#include "models/architectures.h"
#include "models/stored_weight.h"

namespace skerry {
namespace {

using Architecture = std::unique_ptr<Model> (*)(ModelReader&);

std::string with_hyphens(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

Architecture find_architecture(const std::string& name) {
#define SKERRY_ENTRY(name) {with_hyphens(#name), read_##name},
  const std::map<std::string, Architecture> architectures = {SKERRY_ARCHITECTURES(SKERRY_ENTRY)};
#undef SKERRY_ENTRY
  if (architectures.contains(name)) return architectures.at(name);
  std::string known;
  for (const auto& entry : architectures) known += (known.empty() ? "" : ", ") + entry.first;
  fail("the architecture '{}' is not supported; these are: {}", name, known);
}

}  // namespace

bool ModelSpec::is_recurrent() const {
  return std::ranges::any_of(states,
                             [](const StateSpec& state) { return std::holds_alternative<DeltaNetState>(state); });
}

std::unique_ptr<Model> read_model(const ModelFile& file, bool with_head) {
  return naming_file(file.path, [&] {
    const Architecture read = find_architecture(file.metadata.get<std::string>("general.architecture"));
    ModelReader reader(file);
    reader.wants_head = with_head;
    std::unique_ptr<Model> model = read(reader);
    model->spec_ = reader.finish();
    for (size_t index = 0; const Weight& weight : model->spec_.weights) {
      weight->source = StoredWeight{file.path, with_head, index++, std::move(weight->source)};
    }
    return model;
  });
}

}  // namespace skerry
