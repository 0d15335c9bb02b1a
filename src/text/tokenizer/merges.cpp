#include "text/tokenizer/merges.h"

#include <array>

#include "files/file_checks.h"

namespace skerry::tokenization {

// A batch at a time, because the work is nearly all waiting for memory.
MergeTable::MergeTable(std::span<const std::string> merges, const Vocabulary& vocabulary) : table_(merges.size()) {
  constexpr size_t kBatch = 64;
  std::array<std::string, kBatch> joined;
  std::array<std::string_view, 3 * kBatch> spellings;  // of each merge: left, right and joined
  std::array<Token, 3 * kBatch> tokens{};
  for (size_t first = 0; first < merges.size(); first += kBatch) {
    const size_t count = std::min(kBatch, merges.size() - first);
    for (size_t i = 0; i < count; ++i) {
      const std::string_view merge = merges[first + i];
      const size_t space = merge.find(' ', 1);
      if (space == merge.npos) fail("merge {} should be two tokens, but is {}", first + i, in_quotes(merge));
      spellings[3 * i] = merge.substr(0, space);
      spellings[3 * i + 1] = merge.substr(space + 1);
      spellings[3 * i + 2] = joined[i].assign(merge).erase(space, 1);
    }
    vocabulary.find_all(std::span(spellings).first(3 * count), tokens);
    for (size_t i = 0; i < 3 * count; ++i) {
      if (tokens[i] == kNoToken) fail("merge {} needs {}, which is no token", first + i / 3, in_quotes(spellings[i]));
    }
    for (size_t i = 0; i < count; ++i) table_.prefetch(pair_of(tokens[3 * i], tokens[3 * i + 1]));
    for (size_t i = 0; i < count; ++i) {
      const uint64_t pair = pair_of(tokens[3 * i], tokens[3 * i + 1]);
      const Merge merge = {static_cast<uint32_t>(first + i), tokens[3 * i + 2]};
      if (vocabulary.is_control(merge.token)) continue;  // or a user's text could spell it
      table_.put(pair, [pair](const Slot& slot) { return slot.pair == pair; }, {pair, merge});
    }
  }
}

}  // namespace skerry::tokenization
