#include "files/convert/quantise.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <random>
#include <vector>

namespace skerry {
namespace {

double squared_error(Type type, const std::vector<float>& values) {
  std::vector<std::byte> blocks(byte_size(type, std::ssize(values)));
  quantise(type, values, std::vector<float>(256, 1), blocks.data());
  std::vector<float> restored(values.size());
  unpack(type, blocks.data(), restored);
  double sum = 0;
  for (size_t i = 0; i < values.size(); ++i) sum += (restored[i] - values[i]) * (restored[i] - values[i]);
  return sum;
}

// test_convert.py holds the best target to an oracle. The others may differ from it only in how near ties fall.
TEST(Quantise, EverySimdTargetFitsEquallyWell) {
  std::mt19937 generator(1);
  std::normal_distribution<float> normal(0, 0.02f);
  std::vector<float> values(63 * 256);
  for (float& value : values) value = normal(generator);
  for (const Type type : {Type::Q4_0, Type::Q5_0, Type::Q5_1, Type::Q8_0, Type::Q4_K, Type::Q5_K, Type::Q6_K}) {
    const double best = squared_error(type, values);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_NEAR(squared_error(type, values), best, 0.005 * best)
          << format_as(type) << " on " << hwy::TargetName(target);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST(Quantise, EverySimdTargetRoundsToF16Alike) {
  std::vector<float> values;  // each finite f16, and the tie above it
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    values.push_back(-portable::from_f16(bits));
    values.push_back((portable::from_f16(bits) + portable::from_f16(bits + 1)) / 2);
  }
  std::vector<uint16_t> expected;
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    expected.push_back(bits | 0x8000);
    expected.push_back(bits + bits % 2);
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<uint16_t> found(values.size());
    quantise(Type::F16, values, {}, reinterpret_cast<std::byte*>(found.data()));
    EXPECT_TRUE(found == expected) << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace skerry
