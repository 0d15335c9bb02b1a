#include "files/hf_tokenizer.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "tokenizer/small_vocabularies.h"

namespace skerry {
namespace {

class HfTokenizer : public testing::Test {
 protected:
  void SetUp() override {
    write("tokenizer.json", R"({
      "added_tokens": [{"id": 3, "content": "<a>", "special": true}, {"id": 4, "content": "<b>", "special": false},
                       {"id": 9, "content": "<image>", "special": true}],
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
                                                              {"type": "ByteLevel", "add_prefix_space": false}]},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}})");
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << text;
  }

  Metadata read(int64_t vocabulary_size = 7) const {
    Metadata metadata;
    add_tokenizer_metadata(folder_, vocabulary_size, metadata);
    return metadata;
  }

  const std::filesystem::path folder_ = testing::TempDir() + "a tokenizer " + std::to_string(getpid());
};

Strings strings(const Metadata& metadata, const char* key) {
  return {metadata.strings(key).begin(), metadata.strings(key).end()};
}

TEST_F(HfTokenizer, FitsTheTokensToTheModel) {
  write("tokenizer_config.json", R"({"added_tokens_decoder": {"5": {"content": "<c>", "special": true}}})");
  const Metadata metadata = read();
  EXPECT_EQ(strings(metadata, keys::kTokens), (Strings{"a", "b", "ab", "<a>", "<b>", "<c>", "[PAD6]"}));
  EXPECT_EQ(metadata.get<std::vector<int64_t>>(keys::kKinds), (std::vector<int64_t>{1, 1, 1, 3, 4, 3, 5}));
  EXPECT_EQ(strings(metadata, keys::kMerges), Strings{"a b"});
  EXPECT_EQ(metadata.get<std::string>(keys::kPreTokenizer), "smollm");
  EXPECT_THROW(read(2), Error);
}

TEST_F(HfTokenizer, GathersTheRolesFromEveryFile) {
  write("tokenizer_config.json", R"({"eos_token": {"content": "<a>"}, "add_bos_token": true, "pad_token": null})");
  write("special_tokens_map.json", R"({"eos_token": "b", "pad_token": "<b>"})");
  write("generation_config.json", R"({"eos_token_id": [4, 3, 50256]})");
  write("config.json", R"({"bos_token_id": 1, "eos_token_id": 0})");
  const Metadata metadata = read();
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(tokenizer.eos(), 3);
  EXPECT_EQ(tokenizer.encode("ab", {.add_special = true}), (Tokens{1, 2}));
  EXPECT_TRUE(std::ranges::equal(tokenizer.end_of_generation_tokens(), Tokens{3, 4}));
  EXPECT_EQ(metadata.get<int64_t>(keys::kPadding), 4);
}

TEST_F(HfTokenizer, TakesOnlyIntegersForIds) {
  for (const std::string id : {"1.5", "1e300"}) {
    write("generation_config.json", R"({"eos_token_id": )" + id + "}");
    EXPECT_THROW(read(), Error) << id;
  }
}

TEST_F(HfTokenizer, FindsEveryChatTemplate) {
  write("tokenizer_config.json",
        R"({"chat_template": [{"name": "default", "template": "one"}, {"name": "rag", "template": "two"}]})");
  EXPECT_EQ(read().get<std::string>(keys::kChatTemplate), "one");
  write("chat_template.jinja", "\xEF\xBB\xBFthree");
  write("additional_chat_templates/tool_use.jinja", "more");
  const Metadata metadata = read();
  EXPECT_EQ(metadata.get<std::string>(keys::kChatTemplate), "three");
  EXPECT_EQ(metadata.get<std::string>("tokenizer.chat_template.rag"), "two");
  EXPECT_EQ(metadata.get<std::string>("tokenizer.chat_template.tool_use"), "more");
  EXPECT_EQ(strings(metadata, keys::kChatTemplateNames), (Strings{"rag", "tool_use"}));
}

TEST_F(HfTokenizer, NeedsTokenizerJsonOrNoTokenizerAtAll) {
  std::filesystem::remove(folder_ / "tokenizer.json");
  EXPECT_TRUE(read().entries().empty());
  write("tokenizer.model", "x");
  EXPECT_THROW(read(), Error);
}

}  // namespace
}  // namespace skerry
