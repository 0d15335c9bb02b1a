#include "files/metadata.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace skerry {
namespace {

template <class T>
std::string complaint(const Metadata::Value& value) {
  Metadata metadata;
  metadata.set("key", value);
  try {
    metadata.get<T>("key");
  } catch (const Error& error) {
    return error.what();
  }
  return "none";
}

TEST(Metadata, WidensNumbersOfAnyStoredWidth) {
  Metadata metadata;
  metadata.set("count", uint16_t{65535});
  metadata.set("flags", std::vector<bool>{true, false});
  metadata.set("offsets", std::vector<int8_t>{-1, 2});
  EXPECT_EQ(metadata.get<int64_t>("count"), 65535);
  EXPECT_EQ(metadata.get<double>("count"), 65535.0);
  EXPECT_EQ(metadata.get<std::vector<int64_t>>("flags"), (std::vector<int64_t>{1, 0}));
  EXPECT_EQ(metadata.get<std::vector<float>>("offsets"), (std::vector<float>{-1, 2}));
}

TEST(Metadata, RefusesAValueThatWouldChange) {
  EXPECT_EQ(complaint<int64_t>(1.5f), "the key key should be an integer, but is a number");
  EXPECT_EQ(complaint<int64_t>(uint64_t{1} << 63), "the key key is too large: 9223372036854775808");
  EXPECT_EQ(complaint<bool>(int32_t{2}), "the key key should be true or false, but is an integer");
  EXPECT_EQ(complaint<std::string>(std::vector<std::string>{"a"}),
            "the key key should be a string, but is an array of strings");
}

TEST(Metadata, AMissingKeyIsAnErrorOnlyInGet) {
  const Metadata metadata;
  EXPECT_FALSE(metadata.find<double>("key"));
  EXPECT_TRUE(metadata.strings("key").empty());
  EXPECT_THROW(metadata.get<double>("key"), Error);
}

}  // namespace
}  // namespace skerry
