#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/mapped_file.h"
#include "files/model_file.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry {
namespace {

// llama.cpp's test files: a vocabulary, texts (.inp), and the ids that the model's own tokenizer gave them (.out).
TEST(PublishedVocabularies, GiveTheExpectedIds) {
  const char* data = std::getenv("SKERRY_TEST_DATA");
  if (data == nullptr || *data == '\0') GTEST_SKIP() << "SKERRY_TEST_DATA is not set";
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  int cases = 0;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(std::string(data) + "/vocab")) {
    if (path.extension() != ".gguf") continue;
    const Tokenizer tokenizer(open_model_file(path).metadata);
    const MappedFile inputs(path.string() + ".inp");
    std::string_view rest = inputs.text();
    std::ifstream outputs(path.string() + ".out");
    for (std::string line; std::getline(outputs, line); ++cases) {
      const std::string_view text = rest.substr(0, rest.find(kSeparator));
      rest = rest.substr(text.size() + kSeparator.size());
      std::istringstream ids(line);
      EXPECT_EQ(tokenizer.encode(text), std::vector<Token>(std::istream_iterator<Token>(ids), {})) << path << text;
    }
    EXPECT_EQ(rest, "") << path;
  }
  EXPECT_GT(cases, 0);
}

}  // namespace
}  // namespace skerry
