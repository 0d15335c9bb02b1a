#include "text/tokenizer/merges.h"

#include "files/file_checks.h"

namespace skerry {

MergeTable::MergeTable(std::span<const std::string> merges, const Vocabulary& vocabulary) : table_(merges.size()) {
  std::string joined;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos) fail("merge {} should be two tokens, but is {}", rank, in_quotes(merge));
    const auto find = [&](std::string_view spelling) {
      const Token token = vocabulary.find(spelling);
      if (token == kNoToken) fail("merge {} needs {}, which is not in the vocabulary", rank, in_quotes(spelling));
      return token;
    };
    const std::string_view left = merge.substr(0, space);
    const std::string_view right = merge.substr(space + 1);
    const uint64_t pair = pair_of(find(left), find(right));
    const Token token = find(joined.assign(left).append(right));
    if (vocabulary.is_control(token)) continue;  // or a user's text could spell it
    table_.put(pair, [pair](const Slot& slot) { return slot.pair == pair; }, {pair, {rank, token}});
  }
}

}  // namespace skerry
