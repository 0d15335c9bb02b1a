#include "base/settings.h"

#include <cstdlib>
#include <string_view>

namespace skerry {
namespace {

Setting read(const char* name) {
  const char* text = std::getenv(name);
  return {text == nullptr || std::string_view(text) == "0" ? "" : text};
}

}  // namespace

const Settings& settings() {
#define SKERRY_READ(field, name) .field = read(name),
  static const Settings values{SKERRY_SETTINGS(SKERRY_READ)};
  return values;
}

}  // namespace skerry
