#include "files/hf_tokenizer.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "files/file_checks.h"
#include "files/hf_tokenizer_pipeline.h"
#include "files/json.h"
#include "files/tokenizer_keys.h"

namespace skerry {
namespace {

namespace fs = std::filesystem;
namespace keys = tokenizer_keys;
using nlohmann::json;

// Runs `work` on a file's content, so that a value of the wrong kind is an Error that names the file.
template <class Work>
void interpret(const fs::path& path, const Work& work) {
  naming_file(path, [&] {
    try {
      work();
    } catch (const json::exception& error) {
      fail("a value is missing or of the wrong kind: {:.300}", error.what());
    }
  });
}

JsonTree read_if_present(const fs::path& path) { return fs::exists(path) ? read_json_object(path) : parse_json("{}"); }

// The vocabulary as tokenizer.json spells it, and what is known of each token.
class TokenList {
 public:
  // A `size` of 0 lets the tokens decide it.
  TokenList(const json& vocabulary, int64_t size)
      : limit_(size > 0 ? size : kMaxVocabularySize), vocabulary_(vocabulary) {
    require(limit_ <= kMaxVocabularySize, "a vocabulary of {} tokens is past the limit of {}", size,
            kMaxVocabularySize);
    grow(size);
    for (const auto& [spelling, value] : vocabulary.get_ref<const json::object_t&>()) {
      const int64_t id = json_integer(value);
      if (id < 0 || id >= limit_) fail("the token {} has id {}, but the model has {}", in_quotes(spelling), id, limit_);
      put(id, spelling, TokenKind::normal);
    }
  }

  void add(int64_t id, const json& added) {
    require(id >= 0, "an added token has the id {}", id);
    if (id >= limit_) return;  // such as an image's placeholder, in a model of text alone
    const auto& spelling = added.at("content").get_ref<const std::string&>();
    const bool special = added.value("special", false);
    put(id, spelling, special ? TokenKind::control : TokenKind::user_defined);
    added_ids_[spelling] = id;
    if (added.value("lstrip", false)) flagged_[keys::kStripLeft].push_back(id);
    if (added.value("rstrip", false)) flagged_[keys::kStripRight].push_back(id);
    if (added.value("single_word", false)) flagged_[keys::kSingleWord].push_back(id);
    if (added.value("normalized", true) && !special) flagged_[keys::kNormalized].push_back(id);
  }

  bool has(int64_t id) const { return id >= 0 && id < size() && kinds_[id] != TokenKind::unused; }
  int64_t size() const { return std::ssize(spellings_); }

  // `token` is a spelling, an object with one as its "content", or null.
  std::optional<uint32_t> find(const json& token) const {
    if (token.is_null()) return std::nullopt;
    const auto& spelling = (token.is_object() ? token.at("content") : token).get_ref<const std::string&>();
    if (const auto added = added_ids_.find(spelling); added != added_ids_.end()) return added->second;
    const json& id = json_member(vocabulary_, spelling);
    return id.is_null() ? std::nullopt : std::optional(id.get<uint32_t>());
  }

  void write(TokenizerFamily family, Metadata& metadata) && {
    std::vector<int32_t> kinds;
    for (int64_t id = 0; id < size(); ++id) {
      std::string& spelling = spellings_[id];
      TokenKind kind = kinds_[id];
      if (kind == TokenKind::unused) {
        spelling = "[PAD" + std::to_string(id) + "]";
      } else if (family == TokenizerFamily::wordpiece && kind == TokenKind::normal) {
        if (spelling.starts_with("##")) {
          spelling.erase(0, 2);
        } else {
          spelling.insert(0, kSpaceMark);
        }
      } else if (family == TokenizerFamily::sentencepiece && spelling.size() == 6 && spelling.starts_with("<0x")) {
        kind = TokenKind::byte;
      }
      kinds.push_back(static_cast<int32_t>(kind));
    }
    metadata.set(keys::kTokens, std::move(spellings_));
    metadata.set(keys::kKinds, std::move(kinds));
    for (auto& [key, ids] : flagged_) metadata.set(key, std::move(ids));
  }

 private:
  void grow(int64_t count) {
    if (count <= size()) return;
    spellings_.resize(count);
    kinds_.resize(count, TokenKind::unused);
  }

  void put(int64_t id, const std::string& spelling, TokenKind kind) {
    if (has(id) && spellings_[id] != spelling) {
      fail("the tokens {} and {} both have id {}", in_quotes(spellings_[id]), in_quotes(spelling), id);
    }
    grow(id + 1);
    spellings_[id] = spelling;
    kinds_[id] = kind;
  }

  int64_t limit_;
  const json& vocabulary_;
  std::vector<std::string> spellings_;
  std::vector<TokenKind> kinds_;
  std::map<std::string, uint32_t> added_ids_;
  std::map<std::string, std::vector<int32_t>> flagged_;  // by key
};

// Each is "left right", or a pair.
std::vector<std::string> read_merges(const json& merges) {
  std::vector<std::string> result;
  result.reserve(merges.size());
  for (const json& merge : merges) {
    result.push_back(merge.is_array() ? merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>()
                                      : merge.get<std::string>());
  }
  return result;
}

// Other programs order SentencePiece's merges by the scores of the tokens that they make.
std::vector<float> scores_of(std::span<const std::string> merges, const TokenList& tokens) {
  std::vector<float> scores(tokens.size(), -static_cast<float>(merges.size()));
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    std::string joined = merges[rank];
    std::erase(joined, ' ');
    if (const auto id = tokens.find(joined)) scores[*id] = static_cast<float>(-rank);
  }
  return scores;
}

void set_id(const char* key, std::optional<uint32_t> id, Metadata& metadata) {
  if (id) metadata.set(key, *id);
}

void add_named_roles(const json& config, const TokenList& tokens, Metadata& metadata) {
  constexpr std::pair<const char*, const char*> kRoles[] = {
      {"bos_token", keys::kBos},       {"eos_token", keys::kEos},       {"unk_token", keys::kUnknown},
      {"pad_token", keys::kPadding},   {"sep_token", keys::kSeparator}, {"mask_token", keys::kMask},
      {"cls_token", keys::kClassifier}};
  for (const auto& [name, key] : kRoles) set_id(key, tokens.find(json_member(config, name)), metadata);
}

// The ids of config.json or generation_config.json. They fill in BOS and EOS, and every EOS among them ends an answer.
void add_numbered_roles(const json& config, const TokenList& tokens, Metadata& metadata) {
  std::vector<int32_t> enders;
  for (const auto& [name, key] : {std::pair("bos_token_id", keys::kBos), std::pair("eos_token_id", keys::kEos)}) {
    for (const json& value : json_member(config, name)) {  // null, one id or a list
      if (!tokens.has(json_integer(value))) continue;
      if (!metadata.contains(key)) metadata.set(key, value.get<uint32_t>());
      if (std::string_view(key) == keys::kEos) enders.push_back(value.get<int32_t>());
    }
  }
  if (!enders.empty() && !metadata.contains(keys::kEosList)) metadata.set(keys::kEosList, std::move(enders));
}

// What the post-processor puts round a text. Where there is one, it outranks tokenizer_config.json.
void add_framing(const json& post_processor, TokenizerFamily family, const TokenList& tokens, Metadata& metadata) {
  for (const json* step : pipeline_steps(post_processor, "processors")) {
    std::vector<std::optional<uint32_t>> before;
    std::vector<std::optional<uint32_t>> after;
    if (step->contains("cls")) {
      before.push_back(tokens.find(step->at("cls").at(0)));
      after.push_back(tokens.find(step->at("sep").at(0)));
    } else if (step->contains("single")) {
      bool past_text = false;
      for (const json& item : step->at("single")) {
        if (item.contains("Sequence")) {
          past_text = true;
        } else {
          (past_text ? after : before).push_back(tokens.find(item.at("SpecialToken").at("id")));
        }
      }
    } else {
      continue;
    }
    const auto frame = [&](const std::vector<std::optional<uint32_t>>& side, const char* id_key, const char* add_key) {
      if (side.size() == 1 && !metadata.contains(id_key)) set_id(id_key, side[0], metadata);
      const bool adds = side.size() == 1 && side[0] && metadata.find<int64_t>(id_key) == *side[0];
      if (!adds && !side.empty())
        log(LogLevel::warn,
            "the tokenizer frames a text with more than BOS and EOS; "
            "a prompt must spell those tokens itself");
      metadata.set(add_key, adds);
    };
    frame(before, keys::kBos, keys::kAddBos);
    frame(after, keys::kEos, keys::kAddEos);
    if (family == TokenizerFamily::wordpiece) frame(after, keys::kSeparator, keys::kAddSeparator);
  }
}

// Files of templates outrank those in tokenizer_config.json, as they do in `transformers`.
void add_chat_templates(const fs::path& folder, const json& config, Metadata& metadata) {
  std::map<std::string, std::string> templates;
  const json& listed = json_member(config, "chat_template");
  if (listed.is_string()) {
    templates["default"] = listed.get<std::string>();
  } else {
    for (const json& entry : listed) templates[entry.at("name").get<std::string>()] = entry.at("template");
  }
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    templates["default"] = without_byte_order_mark(MappedFile(file).text());
  }
  if (const fs::path more = folder / "additional_chat_templates"; fs::is_directory(more)) {
    for (const fs::path& file : fs::directory_iterator(more)) {
      if (file.extension() == ".jinja") templates[file.stem()] = without_byte_order_mark(MappedFile(file).text());
    }
  }
  std::vector<std::string> names;
  for (auto& [name, text] : templates) {
    metadata.set(keys::kChatTemplate + (name == "default" ? "" : "." + name), std::move(text));
    if (name != "default") names.push_back(name);
  }
  if (!names.empty()) metadata.set(keys::kChatTemplateNames, std::move(names));
}

// Names outrank numbers, and generation_config.json outranks config.json.
void add_configured_roles(const fs::path& folder, const json& config, const TokenList& tokens, Metadata& metadata) {
  const JsonTree special_tokens = read_if_present(folder / "special_tokens_map.json");
  interpret(folder / "special_tokens_map.json", [&] { add_named_roles(*special_tokens, tokens, metadata); });
  interpret(folder / "tokenizer_config.json", [&] {
    add_named_roles(config, tokens, metadata);
    metadata.set(keys::kAddBos, json_member(config, "add_bos_token") == true);
    metadata.set(keys::kAddEos, json_member(config, "add_eos_token") == true);
  });

  for (const char* name : {"generation_config.json", "config.json"}) {
    const JsonTree numbered = read_if_present(folder / name);
    interpret(folder / name, [&] { add_numbered_roles(*numbered, tokens, metadata); });
  }
}

}  // namespace

void add_tokenizer_metadata(const fs::path& folder, int64_t vocabulary_size, Metadata& metadata) {
  const fs::path path = folder / "tokenizer.json";
  if (!fs::exists(path)) {
    for (const char* name : {"tokenizer.model", "vocab.json", "vocab.txt"}) {
      require(!fs::exists(folder / name),
              "{} is missing, and {} cannot stand in for it; `transformers` writes it with "
              "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
              path.string(), name);
    }
    return;
  }
  const JsonTree tokenizer_file = read_json_object(path),
                 config_file = read_if_present(folder / "tokenizer_config.json");
  const json &tokenizer = *tokenizer_file, &config = *config_file;

  TokenizerFamily family{};
  std::optional<TokenList> tokens;
  interpret(path, [&] {
    family = add_pipeline_metadata(tokenizer, metadata);
    tokens.emplace(tokenizer.at("model").at("vocab"), vocabulary_size);
    for (const json& added : json_member(tokenizer, "added_tokens")) tokens->add(json_integer(added.at("id")), added);
  });
  interpret(folder / "tokenizer_config.json", [&] {
    for (const auto& entry : json_member(config, "added_tokens_decoder").items()) {
      const int64_t id = json_integer(*parse_json(entry.key()));
      if (!tokens->has(id)) tokens->add(id, entry.value());
    }
    add_chat_templates(folder, config, metadata);
  });
  add_configured_roles(folder, config, *tokens, metadata);
  interpret(path, [&] {
    const json& model = tokenizer.at("model");
    add_framing(json_member(tokenizer, "post_processor"), family, *tokens, metadata);
    set_id(keys::kUnknown, tokens->find(json_member(model, "unk_token")), metadata);
    if (family != TokenizerFamily::wordpiece) metadata.set(keys::kMerges, read_merges(model.at("merges")));
    if (family == TokenizerFamily::sentencepiece) {
      metadata.set(keys::kScores, scores_of(metadata.strings(keys::kMerges), *tokens));
    }
  });
  std::move(*tokens).write(family, metadata);
}

}  // namespace skerry
