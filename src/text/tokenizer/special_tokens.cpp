#include "text/tokenizer/special_tokens.h"

#include <algorithm>
#include <initializer_list>

namespace skerry::tokenization {
namespace {

namespace keys = tokenizer_keys;

// No vocabulary learns these from text, so they count whatever their kind.
constexpr std::string_view kTurnOpeners[] = {"<|im_start|>", "<start_of_turn>"};
constexpr std::string_view kTurnEnders[] = {
    "<|im_end|>",      "<|eot_id|>", "<|eom_id|>",         "<|eot|>",
    "<|eom|>",         "<|EOT|>",    "<|endoftext|>",      "<|end|>",
    "<|end_of_text|>", "<|return|>", "<|call|>",           "<|END_OF_TURN_TOKEN|>",
    "<end_of_turn>",   "<turn|>",    "<end_of_utterance>", "<｜end▁of▁sentence｜>"};

// These count only as added tokens: Qwen learnt "</s>" from web pages.
constexpr std::string_view kAddedTurnOpeners[] = {"<s>",     "<bos>",           "<|turn>",         "[INST]",
                                                  "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"};
constexpr std::string_view kAddedTurnEnders[] = {"</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]", "<|tool_response>"};

bool is_enclosed(std::string_view text, std::string_view open, std::string_view close) {
  return text.starts_with(open) && text.ends_with(close);
}

// The token under the first of the keys that is there, else the one with the customary spelling.
std::optional<Token> read_role(const Metadata& metadata, const Vocabulary& vocabulary,
                               std::initializer_list<const char*> role_keys, std::string_view customary) {
  for (const char* key : role_keys) {
    if (const std::optional<Token> token = vocabulary.read_id(metadata, key)) return token;
  }
  const Token token = vocabulary.find(customary);
  return token != kNoToken && vocabulary.is_added(token) ? std::optional(token) : std::nullopt;
}

void add_spelled(const Vocabulary& vocabulary, std::span<const std::string_view> spellings, bool added_only,
                 std::vector<Token>& tokens) {
  for (const std::string_view spelling : spellings) {
    const Token token = vocabulary.find(spelling);
    if (token != kNoToken && (!added_only || vocabulary.is_added(token))) tokens.push_back(token);
  }
}

std::vector<Token> read_enders(const Metadata& metadata, const Vocabulary& vocabulary) {
  std::vector<Token> enders;
  add_spelled(vocabulary, kTurnEnders, false, enders);
  add_spelled(vocabulary, kAddedTurnEnders, true, enders);
  // In the harmony format <|end|> only closes the reasoning, and the answer follows it.
  if (vocabulary.find("<|return|>") != kNoToken) std::erase(enders, vocabulary.find("<|end|>"));

  for (const Token token : vocabulary.read_ids(metadata, keys::kEosList)) enders.push_back(token);
  for (const char* key : {keys::kEndOfTurn, keys::kEndOfMessage}) {
    if (const std::optional<Token> token = vocabulary.read_id(metadata, key)) enders.push_back(*token);
  }
  return enders;
}

void mark_control_tokens(const SpecialTokens& special, Vocabulary& vocabulary) {
  std::vector<Token> markers = special.end_of_generation;
  if (special.bos) markers.push_back(*special.bos);
  add_spelled(vocabulary, kTurnOpeners, false, markers);
  add_spelled(vocabulary, kAddedTurnOpeners, true, markers);
  for (const Token token : markers) {
    // A model may end on an ordinary token, such as a newline, and that stays text.
    if (vocabulary.is_added(token) || is_enclosed(vocabulary.spelling(token), "<", ">")) vocabulary.make_control(token);
  }
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.kind(token) != TokenKind::user_defined) continue;
    const std::string_view spelling = vocabulary.spelling(token);
    if (is_enclosed(spelling, "<|", "|>") || is_enclosed(spelling, "<｜", "｜>")) vocabulary.make_control(token);
  }
}

}  // namespace

SpecialTokens settle_special_tokens(const Metadata& metadata, Vocabulary& vocabulary) {
  SpecialTokens special;
  if (metadata.get<std::string>(keys::kModel) == "bert") {
    special.bos = read_role(metadata, vocabulary, {keys::kClassifier, keys::kBos}, "[CLS]");
    special.eos = read_role(metadata, vocabulary, {keys::kSeparator, keys::kEos}, "[SEP]");
  } else {
    special.bos = read_role(metadata, vocabulary, {keys::kBos}, "<s>");
    special.eos = read_role(metadata, vocabulary, {keys::kEos}, "</s>");
  }
  std::vector<Token>& enders = special.end_of_generation = read_enders(metadata, vocabulary);
  if (special.eos) enders.push_back(*special.eos);
  std::ranges::sort(enders);
  enders.erase(std::unique(enders.begin(), enders.end()), enders.end());
  mark_control_tokens(special, vocabulary);
  return special;
}

}  // namespace skerry::tokenization
