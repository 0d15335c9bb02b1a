#include "base/parse_double.h"

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>

#if defined(__APPLE__)
#include <xlocale.h>
#endif

namespace skerry {
namespace {

// strtod needs a copy that ends, and would also take leading space, a plus sign and hexadecimal.
const char* longest_number(const char* next, const char* last) {
  const auto skip = [&](std::string_view any_of) {
    const bool found = next != last && any_of.find(*next) != std::string_view::npos;
    next += found ? 1 : 0;
    return found;
  };
  const auto skip_digits = [&] { next = std::find_if(next, last, [](char c) { return c < '0' || c > '9'; }); };
  skip("-");
  if (skip("iInN")) return next + std::min(last - next, std::ssize("nfinity") - 1);
  skip_digits();
  if (skip(".")) skip_digits();
  if (skip("eE")) skip("+-"), skip_digits();
  return next;
}

}  // namespace

std::from_chars_result parse_double(const char* first, const char* last, double& value) {
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string text(first, longest_number(first, last));
  char* end = nullptr;
  errno = 0;
  const double parsed = strtod_l(text.c_str(), &end, plain);
  if (end == text.c_str()) return {first, std::errc::invalid_argument};
  const char* stop = first + (end - text.c_str());
  if (errno == ERANGE && (parsed == 0 || std::isinf(parsed))) return {stop, std::errc::result_out_of_range};
  value = parsed;
  return {stop, std::errc()};
}

}  // namespace skerry
