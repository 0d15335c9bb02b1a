#include "text/tokenizer/merges.h"

#include "base/error.h"

namespace skerry {

MergeTable::MergeTable(std::span<const std::string> merges, const Vocabulary& vocabulary) : table_(merges.size()) {
  std::string joined;
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const size_t space = merge.find(' ', 1);
    require(space != std::string_view::npos, "merge {} should be two tokens and a space between them, but is '{:.80}'",
            rank, merge);
    const auto find = [&](std::string_view spelling) {
      const Token token = vocabulary.find(spelling);
      require(token != kNoToken, "merge {}, '{:.80}', needs the token '{:.80}', which is not in the vocabulary", rank,
              merge, spelling);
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
