#include "files/hub.h"

#include "base/error.h"

namespace skerry {

std::filesystem::path resolve_model(std::string_view name, const Progress&) {
  require(std::filesystem::exists(name), "{}: no such file or folder", name);
  return name;
}

}  // namespace skerry
