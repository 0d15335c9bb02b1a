#include "text/tokenizer/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <span>
#include <string>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace skerry::tokenization {
namespace {

template <auto free>
struct Free {
  void operator()(auto* pointer) const { free(pointer); }
};

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The patterns were written for Oniguruma, whose \s, unlike PCRE2's, leaves out U+180E.
std::string translate(std::string_view pattern) {
  std::string result;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view unit = pattern[i] == '\\' ? pattern.substr(i++, 2) : pattern.substr(i, 1);
    result += unit == "\\s" ? "\\p{White_Space}" : unit == "\\S" ? "\\P{White_Space}" : unit;
  }
  return result;
}

}  // namespace

struct WordSplitter::Pattern {
  Pattern(std::string_view pattern, uint32_t options) {
    const std::string source = translate(pattern);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code.reset(pcre2_compile(code_units(source), source.size(), options, &error, &offset, nullptr));
    if (!code) fail("the pre-tokenizer's pattern {} does not compile: {}", pattern, describe(error));
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // where that is not allowed, PCRE2 interprets the pattern
  }

  std::unique_ptr<pcre2_code, Free<pcre2_code_free>> code;
};

// The memory for one thread's matching.
class WordSplitter::Search {
 public:
  explicit Search(const Visit& visit) : visit_(visit) {
    if (!match_ || !context_) throw std::bad_alloc();
    // The default limit would refuse a very long word.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<uint32_t>::max());
  }

  void split(std::string_view text, std::span<const Pattern> patterns) {
    if (text.empty()) return;
    if (patterns.empty() || text.size() == 1) return visit_(text);
    size_t done = 0;
    while (done < text.size()) {
      const int status = pcre2_match(patterns[0].code.get(), code_units(text), text.size(), done, PCRE2_NO_UTF_CHECK,
                                     match_.get(), context_.get());
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status < 0) fail("the pre-tokenizer failed: {}", describe(status));
      const size_t begin = bounds_[0];
      const size_t end = bounds_[1];
      split(text.substr(done, begin - done), patterns.subspan(1));
      split(text.substr(begin, end - begin), patterns.subspan(1));
      done = end;
    }
    split(text.substr(done), patterns.subspan(1));
  }

 private:
  const Visit& visit_;
  std::unique_ptr<pcre2_match_data, Free<pcre2_match_data_free>> match_{pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_match_context, Free<pcre2_match_context_free>> context_{pcre2_match_context_create(nullptr)};
  const PCRE2_SIZE* bounds_ = match_ ? pcre2_get_ovector_pointer(match_.get()) : nullptr;
};

WordSplitter::WordSplitter(const PreTokenizer& pre_tokenizer) {
  for (const std::string_view pattern : pre_tokenizer.patterns) patterns_.emplace_back(pattern, PCRE2_UTF | PCRE2_UCP);
  for (const std::string_view pattern : pre_tokenizer.byte_patterns) patterns_.emplace_back(pattern, PCRE2_UCP);
}

WordSplitter::~WordSplitter() = default;

void WordSplitter::split(std::string_view text, const Visit& visit) const {
  Search search(visit);
  for_each_utf8_run(text, [&](std::string_view run, bool is_valid) {
    search.split(run, is_valid ? patterns_ : std::span<const Pattern>());
  });
}

}  // namespace skerry::tokenization
