#include "files/hf_tokenizer_pipeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "files/json.h"
#include "files/pre_tokenizers.h"
#include "files/tokenizer_keys.h"

namespace skerry {
namespace {

namespace keys = tokenizer_keys;
using nlohmann::json;
using Steps = std::vector<const json*>;

bool is(const json& step, std::string_view key, std::string_view value) {
  const json& member = json_member(step, key);
  return member.is_string() && member.get_ref<const std::string&>() == value;
}

bool flag(const json& step, std::string_view key, bool otherwise) {
  const json& member = json_member(step, key);
  return member.is_null() ? otherwise : member.get<bool>();
}

void require_supported(bool supported, std::string_view part, const json& value) {
  if (!supported) fail("the {} {:.600} is not supported", part, value.dump());
}

// A pattern may hold a line break itself, or its escape.
std::string with_escaped_breaks(std::string_view pattern) {
  std::string result;
  for (const char& c : pattern) result += c == '\r' ? "\\r" : c == '\n' ? "\\n" : std::string_view(&c, 1);
  return result;
}

// The pattern whose matches the step isolates. Empty if it does anything else.
std::string isolated_pattern(const json& step) {
  if (is(step, "type", "Digits")) {
    return std::string(flag(step, "individual_digits", false) ? kDigitPattern : kDigitRunPattern);
  }
  if (is(step, "type", "Punctuation") && is(step, "behavior", "Contiguous")) return std::string(kPunctuationRunPattern);
  const json& regex = json_member(json_member(step, "pattern"), "Regex");
  if (!is(step, "type", "Split") || !regex.is_string()) return {};
  std::string pattern = with_escaped_breaks(regex.get_ref<const std::string&>());
  // Keeping only the matches is the same, for the published patterns that match letters, digits and all else.
  const bool keeps_all = is(step, "behavior", "Removed") && flag(step, "invert", false) &&
                         pattern.find(R"(?[^\s\p{L})") != std::string::npos;
  return keeps_all || is(step, "behavior", "Isolated") ? pattern : std::string();
}

// The entry with these patterns that is nearest in its other properties, since other programs go by its name alone.
const PreTokenizer& identify(const json& pre_tokenizer, bool nfc, bool ignore_merges) {
  std::vector<std::string> patterns;
  std::vector<std::string> byte_patterns;
  bool sees_bytes = false;
  for (const json* step : pipeline_steps(pre_tokenizer, "pretokenizers")) {
    if (is(*step, "type", "ByteLevel") && !sees_bytes && !flag(*step, "add_prefix_space", true)) {
      if (flag(*step, "use_regex", true)) patterns.emplace_back(kByteLevelPattern);
      sees_bytes = true;
    } else {
      (sees_bytes ? byte_patterns : patterns).push_back(isolated_pattern(*step));
    }
  }
  const auto distance = [&](const PreTokenizer& entry) {
    return 2 * (entry.ignore_merges != ignore_merges) + (entry.nfc != nfc);
  };
  const PreTokenizer* nearest = nullptr;
  for (const PreTokenizer& entry : pre_tokenizers()) {
    const bool same =
        std::ranges::equal(entry.patterns, patterns) && std::ranges::equal(entry.byte_patterns, byte_patterns);
    if (same && (nearest == nullptr || distance(entry) < distance(*nearest))) nearest = &entry;
  }
  require_supported(nearest != nullptr, "pre-tokenizer", pre_tokenizer);
  return *nearest;
}

void add_byte_level(const json& model, const json& normalizer, const json& pre_tokenizer, Metadata& metadata) {
  const Steps normalizers = pipeline_steps(normalizer, "normalizers");
  for (const json* step : normalizers) require_supported(is(*step, "type", "NFC"), "normalizer", *step);
  const bool nfc = !normalizers.empty();
  const bool ignore_merges = flag(model, "ignore_merges", false);
  metadata.set(keys::kModel, std::string("gpt2"));
  metadata.set(keys::kPreTokenizer, std::string(identify(pre_tokenizer, nfc, ignore_merges).names[0]));
  metadata.set(keys::kNfc, nfc);
  metadata.set(keys::kIgnoreMerges, ignore_merges);
}

bool matches_space(const json& step) { return is(json_member(step, "pattern"), "String", " "); }

void add_metaspace(const json& step, Metadata& metadata) {
  require_supported(is(step, "type", "Metaspace") && is(step, "replacement", kSpaceMark) && !flag(step, "split", true),
                    "pre-tokenizer", step);
  const std::string scheme = flag(step, "add_prefix_space", true) ? step.value("prepend_scheme", "always") : "never";
  metadata.set(keys::kPrependScheme, scheme);
  metadata.set(keys::kAddSpacePrefix, scheme != "never");
}

void add_sentencepiece(const json& model, const json& normalizer, const json& pre_tokenizer, Metadata& metadata) {
  require(!flag(model, "ignore_merges", false), "ignore_merges is supported only with a ByteLevel pre-tokenizer");
  require(flag(model, "byte_fallback", false), "BPE needs byte_fallback or a ByteLevel pre-tokenizer");
  metadata.set(keys::kModel, std::string("llama"));
  metadata.set(keys::kPreTokenizer, std::string("default"));
  const Steps normalizers = pipeline_steps(normalizer, "normalizers");
  const Steps splitters = pipeline_steps(pre_tokenizer, "pretokenizers");
  if (normalizers.empty()) {
    require_supported(splitters.size() == 1, "pre-tokenizer", pre_tokenizer);
    return add_metaspace(*splitters[0], metadata);
  }
  const json& first = *normalizers.front();
  const json& last = *normalizers.back();
  const bool prepends = is(first, "type", "Prepend") && is(first, "prepend", kSpaceMark);
  const bool marks_spaces = is(last, "type", "Replace") && matches_space(last) && is(last, "content", kSpaceMark);
  require_supported(marks_spaces && normalizers.size() == (prepends ? 2 : 1), "normalizer", normalizer);
  for (const json* step : splitters) {
    // Gemma's splits at spaces, of which none are left by then.
    const bool idle = is(*step, "type", "Split") && matches_space(*step) && !flag(*step, "invert", false);
    require_supported(idle, "pre-tokenizer", *step);
  }
  metadata.set(keys::kAddSpacePrefix, prepends);
}

void add_wordpiece(const json& model, const json& normalizer, const json& pre_tokenizer, Metadata& metadata) {
  require_supported(is(normalizer, "type", "BertNormalizer") && flag(normalizer, "clean_text", true) &&
                        flag(normalizer, "handle_chinese_chars", true),
                    "normalizer", normalizer);
  require_supported(is(pre_tokenizer, "type", "BertPreTokenizer"), "pre-tokenizer", pre_tokenizer);
  require(is(model, "continuing_subword_prefix", "##") && json_member(model, "max_input_chars_per_word") == 100,
          "WordPiece is supported only with the prefix ## and 100 characters to a word");
  const bool lowercase = flag(normalizer, "lowercase", true);
  metadata.set(keys::kModel, std::string("bert"));
  metadata.set(keys::kPreTokenizer, std::string("default"));
  metadata.set(keys::kLowercase, lowercase);
  metadata.set(keys::kStripAccents, flag(normalizer, "strip_accents", lowercase));
}

}  // namespace

Steps pipeline_steps(const json& stage, std::string_view list_key) {
  if (stage.is_null()) return {};
  if (!is(stage, "type", "Sequence")) return {&stage};
  Steps steps;
  for (const json& part : json_member(stage, list_key)) {
    for (const json* step : pipeline_steps(part, list_key)) steps.push_back(step);
  }
  return steps;
}

TokenizerFamily add_pipeline_metadata(const json& tokenizer, Metadata& metadata) {
  const json& model = tokenizer.at("model");
  const json& normalizer = json_member(tokenizer, "normalizer");
  const json& pre_tokenizer = json_member(tokenizer, "pre_tokenizer");
  // Early files do not name the model's type.
  const char* evident = model.contains("merges") ? "BPE" : model.contains("unk_id") ? "Unigram" : "WordPiece";
  const std::string type = model.value("type", evident);
  if (type == "WordPiece") {
    add_wordpiece(model, normalizer, pre_tokenizer, metadata);
    return TokenizerFamily::wordpiece;
  }
  require_supported(type == "BPE", "tokenizer model", type);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    require_supported(json_member(model, key).is_null() || is(model, key, ""), key, json_member(model, key));
  }
  if (std::ranges::any_of(pipeline_steps(pre_tokenizer, "pretokenizers"),
                          [](const json* step) { return is(*step, "type", "ByteLevel"); })) {
    add_byte_level(model, normalizer, pre_tokenizer, metadata);
    return TokenizerFamily::byte_level;
  }
  add_sentencepiece(model, normalizer, pre_tokenizer, metadata);
  return TokenizerFamily::sentencepiece;
}

}  // namespace skerry
