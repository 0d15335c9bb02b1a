#include "base/parse_double.h"

#include <gtest/gtest.h>

#include <bit>
#include <string_view>

namespace skerry {
namespace {

#if defined(__cpp_lib_to_chars)
TEST(ParseDouble, AgreesWithFromChars) {
  for (const std::string_view text :
       {"0",          "-0.0", "1.5e3", "1.5e",   ".5",  "5.",        "0.1 2", "1,5",    "+1",     " 1",
        "-",          "",     "0x10",  "-0X1p3", "inf", "-Infinity", "1e999", "1e-999", "1e-310", "9007199254740993",
        "2.5\xc3\xa9"}) {
    double ours = 7, theirs = 7;
    const char *begin = std::to_address(text.begin()), *end = begin + text.size();
    EXPECT_TRUE(parse_double(begin, end, ours) == std::from_chars(begin, end, theirs)) << text;
    EXPECT_EQ(std::bit_cast<uint64_t>(ours), std::bit_cast<uint64_t>(theirs)) << text;
  }
}
#endif

}  // namespace
}  // namespace skerry
