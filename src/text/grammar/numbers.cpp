#include "text/grammar/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "base/parse_double.h"

namespace skerry::grammar {
namespace {

using Fixed = __int128;  // in units of the last decimal
constexpr int kWholeDigits = 18, kDecimals = 9;
constexpr std::string_view kDigits = "0123456789";

class Numbers {
 public:
  Numbers(Rules& rules, int decimals) : rules_(rules), decimals_(decimals), digit_(rules.one_of(kDigits)) {}

  Id within(const NumberRange& range) {
    const Fixed largest = to_fixed(std::string(kWholeDigits + decimals_, '9'));
    const Fixed least = range.least ? std::max(innermost(*range.least, 1), -largest) : -largest;
    const Fixed most = range.most ? std::min(innermost(*range.most, -1), largest) : largest;
    return rules_.choice({magnitudes(std::max<Fixed>(least, 0), most),
                          rules_.sequence({rules_.text("-"), magnitudes(std::max<Fixed>(-most, 1), -least)})});
  }

 private:
  static Fixed to_fixed(std::string_view text) {
    Fixed value = 0;
    for (const char letter : text) {
      if (letter >= '0') value = value * 10 + (letter - '0');
    }
    return text.starts_with('-') ? -value : value;
  }

  // The value nearest to the bound that it allows. `inwards` is the sign of the way into the range.
  Fixed innermost(const NumberRange::Bound& bound, int inwards) const {
    const std::string text = fmt::format("{:.{}f}", std::clamp(bound.value, -1e19, 1e19), decimals_);
    double rounded = 0;
    parse_double(text.data(), text.data() + text.size(), rounded);
    const double margin = (rounded - bound.value) * inwards;
    return to_fixed(text) + (margin < 0 || (margin == 0 && bound.exclusive) ? inwards : 0);
  }

  Id magnitudes(Fixed least, Fixed most) {
    if (least > most) return Rules::kNothing;
    const std::string low = fmt::format("{:0{}}", least, decimals_ + 1),
                      high = fmt::format("{:0{}}", most, decimals_ + 1);
    std::vector<Id> lengths;
    for (size_t size = low.size(); size <= high.size(); ++size) {
      const std::string first = size == low.size() ? low : "1" + std::string(size - 1, '0');
      lengths.push_back(between(first, size == high.size() ? high : std::string(size, '9')));
    }
    return rules_.choice(std::move(lengths));
  }

  // The last digits of a number, from `low` to `high`, which are equally long. Decimals that are zero may be left off.
  Id between(std::string_view low, std::string_view high) {
    const int size = static_cast<int>(low.size());
    if (size == 0) return Rules::kEmpty;
    const std::string zeros(size - 1, '0'), nines(size - 1, '9');
    if (low == "0" + zeros && high == "9" + nines) return any_digits(size);
    const auto then = [&](int first, int last, std::string_view from, std::string_view to) {
      if (first > last) return Rules::kNothing;
      return rules_.sequence({rules_.one_of(kDigits.substr(first - '0', last - first + 1)), between(from, to)});
    };
    const Id digits =
        low[0] == high[0]
            ? then(low[0], low[0], low.substr(1), high.substr(1))
            : rules_.choice({then(low[0], low[0], low.substr(1), nines), then(low[0] + 1, high[0] - 1, zeros, nines),
                             then(high[0], high[0], zeros, high.substr(1))});
    const Id rest = size == decimals_ ? rules_.sequence({rules_.text("."), digits}) : digits;
    return size <= decimals_ && low == "0" + zeros ? rules_.optional(rest) : rest;
  }

  Id any_digits(int size) {
    if (size < decimals_) return rules_.repeat(digit_, 0, size);
    const Id fraction = rules_.optional(rules_.sequence({rules_.text("."), rules_.repeat(digit_, 1, decimals_)}));
    return rules_.sequence({rules_.repeat(digit_, size - decimals_, size - decimals_), fraction});
  }

  Rules& rules_;
  int decimals_;
  Id digit_;
};

}  // namespace

Id add_number(Rules& rules, const NumberRange& range) {
  if (range.least || range.most) return Numbers(rules, range.whole ? 0 : kDecimals).within(range);
  const Id digit = rules.one_of(kDigits);
  const Id positive = rules.sequence({rules.one_of(kDigits.substr(1)), rules.repeat(digit, 0, kWholeDigits - 1)});
  const Id whole = rules.sequence({rules.optional(rules.text("-")), rules.choice({rules.text("0"), positive})});
  if (range.whole) return whole;
  const Id fraction = rules.sequence({rules.text("."), rules.repeat(digit, 1, kWholeDigits)});
  const Id exponent =
      rules.sequence({rules.one_of("eE"), rules.optional(rules.one_of("+-")), rules.repeat(digit, 1, 2)});
  return rules.sequence({whole, rules.optional(fraction), rules.optional(exponent)});
}

}  // namespace skerry::grammar
