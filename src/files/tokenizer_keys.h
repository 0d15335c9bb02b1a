// The GGUF keys that describe a tokenizer. Those under tokenizer.skerry hold what tokenizer.json can say and GGUF's
// own keys cannot; other programs ignore them.
#pragma once

#include <cstdint>
#include <string_view>

namespace skerry {

// The values in tokenizer.ggml.token_type.
enum class TokenKind : uint8_t { normal = 1, unknown = 2, control = 3, user_defined = 4, unused = 5, byte = 6 };

// Sixteen times the largest vocabulary in use.
constexpr int64_t kMaxVocabularySize = int64_t{1} << 22;

// U+2581, which stands for a space in SentencePiece tokens and begins a word in GGUF's WordPiece tokens.
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

namespace tokenizer_keys {

constexpr const char* kModel = "tokenizer.ggml.model";
constexpr const char* kPreTokenizer = "tokenizer.ggml.pre";
constexpr const char* kTokens = "tokenizer.ggml.tokens";
constexpr const char* kKinds = "tokenizer.ggml.token_type";
constexpr const char* kScores = "tokenizer.ggml.scores";
constexpr const char* kMerges = "tokenizer.ggml.merges";

constexpr const char* kBos = "tokenizer.ggml.bos_token_id";
constexpr const char* kEos = "tokenizer.ggml.eos_token_id";
constexpr const char* kEosList = "tokenizer.ggml.eos_token_ids";
constexpr const char* kEndOfTurn = "tokenizer.ggml.eot_token_id";
constexpr const char* kEndOfMessage = "tokenizer.ggml.eom_token_id";
constexpr const char* kUnknown = "tokenizer.ggml.unknown_token_id";
constexpr const char* kPadding = "tokenizer.ggml.padding_token_id";
constexpr const char* kMask = "tokenizer.ggml.mask_token_id";
constexpr const char* kClassifier = "tokenizer.ggml.cls_token_id";
constexpr const char* kSeparator = "tokenizer.ggml.seperator_token_id";  // misspelt in the format itself

constexpr const char* kAddBos = "tokenizer.ggml.add_bos_token";
constexpr const char* kAddEos = "tokenizer.ggml.add_eos_token";
constexpr const char* kAddSeparator = "tokenizer.ggml.add_sep_token";
constexpr const char* kAddSpacePrefix = "tokenizer.ggml.add_space_prefix";
constexpr const char* kPrependScheme = "tokenizer.ggml.metaspace.prepend_scheme";
constexpr const char* kNfc = "tokenizer.ggml.normalizer.nfc";
constexpr const char* kLowercase = "tokenizer.ggml.normalizer.lowercase";
constexpr const char* kStripAccents = "tokenizer.ggml.normalizer.strip_accents";

constexpr const char* kIgnoreMerges = "tokenizer.skerry.ignore_merges";
constexpr const char* kStripLeft = "tokenizer.skerry.lstrip_token_ids";
constexpr const char* kStripRight = "tokenizer.skerry.rstrip_token_ids";
constexpr const char* kSingleWord = "tokenizer.skerry.single_word_token_ids";
constexpr const char* kNormalized = "tokenizer.skerry.normalized_token_ids";

constexpr const char* kChatTemplate = "tokenizer.chat_template";
// The names of further templates, each of which is under tokenizer.chat_template.NAME.
constexpr const char* kChatTemplateNames = "tokenizer.chat_templates";

}  // namespace tokenizer_keys
}  // namespace skerry
