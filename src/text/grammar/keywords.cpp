#include "text/grammar/keywords.h"

#include <algorithm>
#include <charconv>

namespace skerry::grammar {
namespace {

// Undoes the escapes of a URI's fragment, and then those of a JSON Pointer.
std::string unescaped(std::string_view step) {
  std::string name;
  for (size_t i = 0; i < step.size(); ++i) {
    uint8_t byte = step[i];
    if (byte == '%' && i + 2 < step.size()) {
      std::from_chars(&step[i + 1], &step[i + 1] + 2, byte, 16);
      i += 2;
    } else if (byte == '~' && i + 1 < step.size()) {
      byte = step[++i] == '1' ? '/' : '~';
    }
    name += static_cast<char>(byte);
  }
  return name;
}

}  // namespace

const Json* resolve_reference(const Json& root, std::string_view reference) {
  if (reference != "#" && !reference.starts_with("#/")) return nullptr;
  const Json* at = &root;
  for (size_t start = 1, end = 0; at != nullptr && start < reference.size(); start = end) {
    end = std::min(reference.find('/', start + 1), reference.size());
    const std::string step = unescaped(reference.substr(start + 1, end - start - 1));
    size_t index = at->size();
    std::from_chars(step.data(), step.data() + step.size(), index);
    at = at->is_array() && index < at->size() ? &at->items()[index] : at->find(step);
  }
  return at;
}

std::string format_pattern(std::string_view format) {
  std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
      R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29))";
  std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))", host = R"([a-zA-Z0-9]+([.-][a-zA-Z0-9]+)*)";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  if (format == "uuid") return "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
  if (format == "ipv4") return octet + R"((\.)" + octet + "){3}";
  if (format == "email") return R"([\w+-]+(\.[\w+-]+)*@)" + host + R"(\.[a-zA-Z]{2,24})";
  return "";
}

NumberRange number_range(const Schemas& schemas, bool whole) {
  NumberRange range{.whole = whole};
  const auto narrow = [&](std::optional<NumberRange::Bound>& bound, int inwards, const Json& inclusive,
                          const Json& exclusive) {
    for (const Json* given : {&inclusive, &exclusive}) {
      if (!given->is_number()) continue;
      const NumberRange::Bound next{given->number(), given == &exclusive || exclusive.is_true()};  // as in draft 4
      const double gain = bound ? (next.value - bound->value) * inwards : 1;
      if (gain > 0 || (gain == 0 && next.exclusive)) bound = next;
    }
  };
  for (const Json* schema : schemas) {
    narrow(range.least, 1, (*schema)["minimum"], (*schema)["exclusiveMinimum"]);
    narrow(range.most, -1, (*schema)["maximum"], (*schema)["exclusiveMaximum"]);
  }
  return range;
}

std::pair<int, int> counts(const Schemas& schemas, std::string_view least_key, std::string_view most_key) {
  double least = 0, most = kUnlimited;
  for (const Json* schema : schemas) {
    least = std::max(least, (*schema)[least_key].number());
    if ((*schema)[most_key].is_number()) most = std::min(most, (*schema)[most_key].number());
  }
  return {std::min<double>(least, kUnlimited - 1), std::max(most, -1.0)};
}

}  // namespace skerry::grammar
