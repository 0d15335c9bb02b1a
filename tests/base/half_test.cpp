#include "portable/half.h"

#include <gtest/gtest.h>

#include <cmath>

namespace skerry::portable {
namespace {

float compilers_from_f16(uint32_t bits) { return bit_cast<_Float16>(static_cast<uint16_t>(bits)); }
uint16_t compilers_to_f16(float value) { return bit_cast<uint16_t>(static_cast<_Float16>(value)); }

TEST(Half, WidensEveryValueAsTheCompilerDoes) {
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    const float wanted = compilers_from_f16(bits), got = from_f16(bits);
    ASSERT_TRUE(std::isnan(wanted) ? std::isnan(got) : bit_cast<uint32_t>(got) == bit_cast<uint32_t>(wanted)) << bits;
  }
}

TEST(Half, NarrowsEveryValueAndEveryTieAsTheCompilerDoes) {
  for (uint32_t bits = 0; bits < 0x7c00; ++bits) {
    const float value = compilers_from_f16(bits), next = bits == 0x7bff ? 65536 : compilers_from_f16(bits + 1);
    const float tie = (value + next) / 2;
    for (const float x : {value, std::nextafter(tie, 0.0f), tie, std::nextafter(tie, HUGE_VALF)}) {
      ASSERT_EQ(to_f16(x), compilers_to_f16(x)) << x;
      ASSERT_EQ(to_f16(-x), compilers_to_f16(-x)) << -x;
    }
  }
}

TEST(Half, NarrowsWhatIsOutOfRange) {
  EXPECT_EQ(to_f16(1e5f), 0x7c00);
  EXPECT_EQ(to_f16(-HUGE_VALF), 0xfc00);
  EXPECT_EQ(to_f16(-1e-40f), 0x8000);
  EXPECT_TRUE(std::isnan(from_f16(to_f16(bit_cast<float>(0x7f800001)))));
}

TEST(BrainFloat, KeepsEveryValueAndRoundsTiesToEven) {
  for (uint32_t bits = 0; bits < 0x7f80; ++bits) {
    ASSERT_EQ(to_bf16(from_bf16(bits)), bits);
    const uint32_t tie = bits << 16 | 0x8000;
    ASSERT_EQ(to_bf16(bit_cast<float>(tie - 1)), bits);
    ASSERT_EQ(to_bf16(bit_cast<float>(tie)), bits + bits % 2);
    ASSERT_EQ(to_bf16(bit_cast<float>(tie + 1)), bits + 1);
  }
  EXPECT_EQ(from_bf16(0xc020), -2.5f);
  EXPECT_TRUE(std::isnan(from_bf16(to_bf16(bit_cast<float>(0x7f800001)))));
}

}  // namespace
}  // namespace skerry::portable
