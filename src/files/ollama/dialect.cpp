#include "files/ollama/dialect.h"

#include <algorithm>

#include "files/derived_tensors.h"
#include "files/encoders.h"
#include "files/file_checks.h"
#include "files/ollama/templates.h"
#include "files/tokenizer_keys.h"

namespace skerry::ollama {
namespace {

namespace keys = tokenizer_keys;

void set_default(Metadata& metadata, const std::string& key, Metadata::Value value) {
  if (!metadata.contains(key)) metadata.set(key, std::move(value));
}

// Each key that starts with `from`. One that already has the new name wins.
void rename_keys(Metadata& metadata, std::string_view from, const std::string& to) {
  std::vector<std::pair<std::string, Metadata::Value>> found;
  for (const auto& entry : metadata.entries()) {
    if (entry.first.starts_with(from)) found.emplace_back(entry);
  }
  for (auto& [key, value] : found) {
    metadata.erase(key);
    set_default(metadata, to + key.substr(from.size()), std::move(value));
  }
}

struct Renaming {
  std::string_view from, to;
};

// A tensor whose name starts with `start` takes the first renaming that fits whole parts of its name.
void rename_tensors(ModelFile& model, std::string_view start, std::initializer_list<Renaming> renamings) {
  for (FileTensor& tensor : model.tensors) {
    if (!tensor.name.starts_with(start)) continue;
    for (const auto& [from, to] : renamings) {
      const auto place_of = [&](std::string_view parts) {
        return ("." + tensor.name + ".").find("." + std::string(parts) + ".");
      };
      const size_t at = place_of(from);
      if (at == std::string::npos || at == place_of(to)) continue;
      tensor.name.replace(at, from.size(), to);
      break;
    }
  }
  require_unique_names(model.tensors);
}

void drop_tensors(ModelFile& model, std::string_view start) {
  std::erase_if(model.tensors, [&](const FileTensor& tensor) { return tensor.name.starts_with(start); });
}

bool has_encoders(const ModelFile& model) {
  return std::ranges::any_of(model.tensors, is_encoder_tensor, &FileTensor::name);
}

void add_template(Metadata& metadata, std::string_view turns, std::string_view ending = {}) {
  set_default(metadata, keys::kChatTemplate, std::string(kTemplateStart).append(turns).append(ending));
}

void add_expert_size(ModelFile& model, const std::string& architecture) {
  if (const FileTensor* down = model.find("blk.0.ffn_down_exps.weight")) {
    set_default(model.metadata, architecture + ".expert_feed_forward_length", static_cast<uint32_t>(down->shape[-1]));
  }
}

// The vocabulary also lists the placeholder of an image, which has no embedding.
void cut_vocabulary(ModelFile& model) {
  const FileTensor* embeddings = model.find("token_embd.weight");
  for (const char* key : {keys::kTokens, keys::kScores, keys::kKinds}) {
    if (embeddings == nullptr || !model.metadata.is_array(key)) continue;
    Metadata::Value values = model.metadata.entries().at(key);
    const auto cut = [&](auto& array) {
      if constexpr (requires { array.resize(0); }) array.resize(std::min<size_t>(array.size(), embeddings->shape[0]));
    };
    std::visit(cut, values);
    model.metadata.set(key, std::move(values));
  }
}

void gemma3(ModelFile& model) {
  Metadata& metadata = model.metadata;
  const auto has = [&](const char* key) { return metadata.contains(key); };
  const char* epsilon = "gemma3.attention.layer_norm_rms_epsilon";
  const bool is_ollamas = has("gemma3.mm.tokens_per_image") || has("gemma3.rope.global.freq_base") ||
                          has("gemma3.rope.local.freq_base") || has("tokenizer.ggml.add_padding_token") ||
                          has("tokenizer.ggml.add_unknown_token") || !has(epsilon) || has_encoders(model);
  if (!is_ollamas) return;
  rename_keys(metadata, "gemma3.rope.global.freq_base", "gemma3.rope.freq_base");
  rename_keys(metadata, "gemma3.rope.local.freq_base", "gemma3.rope.freq_base_swa");
  rename_keys(metadata, "gemma3.rope.scaling.beta_", "gemma3.rope.scaling.yarn_beta_");
  set_default(metadata, epsilon, 1e-6f);
  set_default(metadata, "gemma3.rope.freq_base", 1e6f);
  if (metadata.find<int64_t>("gemma3.context_length") >= 131072) {  // all but the smallest models
    set_default(metadata, "gemma3.rope.scaling.type", std::string("linear"));
    set_default(metadata, "gemma3.rope.scaling.factor", 8.0f);
  }
  set_default(metadata, keys::kAddSpacePrefix, false);
  cut_vocabulary(model);
  add_template(metadata, kGemma3Template);
}

void gemma4_audio(ModelFile& model) {
  rename_keys(model.metadata, "gemma4.audio.", "clip.audio.");
  set_default(model.metadata, "clip.has_audio_encoder", true);
  set_default(model.metadata, "clip.audio.projector_type", std::string("gemma4a"));
  set_default(model.metadata, "clip.audio.num_mel_bins", uint32_t{128});
  set_default(model.metadata, "clip.audio.projection_dim",
              static_cast<uint32_t>(model.metadata.get<int64_t>("gemma4.embedding_length")));
  rename_tensors(model, "", {{"a.pre_encode.out", "a.input_projection"}, {"mm.a.fc", "a.pre_encode.out"}});
  rename_tensors(
      model, "a.blk.",
      {{"ln1", "attn_pre_norm"}, {"ln2", "attn_post_norm"}, {"layer_pre_norm", "ln2"}, {"linear_pos", "attn_k_rel"}});
}

void gemma4(ModelFile& model) {
  Metadata& metadata = model.metadata;
  const bool misnames_tokenizer = metadata.find<std::string>(keys::kModel) == "llama";
  if (!misnames_tokenizer && !has_encoders(model)) return;
  if (misnames_tokenizer) metadata.set(keys::kModel, std::string("gemma4"));
  drop_tensors(model, "model.vision_tower.");
  rename_tensors(model, "blk.", {{"ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale"}});
  add_expert_size(model, "gemma4");
  if (model.find("mm.a.fc.weight") != nullptr) gemma4_audio(model);
  const bool is_small = metadata.find<int64_t>("gemma4.embedding_length_per_layer_input") > 0;
  add_template(metadata, kGemma4Template, is_small ? "" : kGemma4EmptyThought);
}

void gpt_oss(ModelFile& model) {
  Metadata& metadata = model.metadata;
  metadata.set("general.architecture", std::string("gpt-oss"));
  rename_keys(metadata, "gptoss.", "gpt-oss.");
  set_default(metadata, "gpt-oss.rope.scaling.type", std::string("yarn"));
  metadata.set(keys::kPreTokenizer, std::string("gpt-4o"));
  rename_tensors(
      model, "blk.",
      {{"attn_out", "attn_output"}, {"attn_sinks", "attn_sinks.weight"}, {"ffn_norm", "post_attention_norm"}});
  separate_gates(model, GateRows::alternate);
  add_expert_size(model, "gpt-oss");
}

void qwen35(ModelFile& model, const std::string& prefix) {
  Metadata& metadata = model.metadata;
  require(metadata.find<bool>(prefix + "ssm.v_head_reordered").value_or(true),
          "{}ssm.v_head_reordered is off, which is not supported", prefix);
  // Recurrent layers are listed with none.
  if (const std::string key = prefix + "attention.head_count_kv"; metadata.is_array(key)) {
    const auto counts = metadata.get<std::vector<int64_t>>(key);
    metadata.set(key, static_cast<uint32_t>(counts.empty() ? 0 : std::ranges::max(counts)));
  }
  const std::string sections = prefix + "rope.dimension_sections";
  if (const auto sizes = metadata.find<std::vector<int64_t>>(sections); sizes && sizes->size() == 3) {
    std::vector<int32_t> four(sizes->begin(), sizes->end());
    four.push_back(0);
    metadata.set(sections, std::move(four));
  }
  if (const std::string key = prefix + "feed_forward_length";
      !metadata.is_array(key) && metadata.find<int64_t>(key) == 0) {
    metadata.erase(key);
  }
  rename_tensors(model, "blk.", {{"ssm_dt", "ssm_dt.bias"}});
  drop_tensors(model, "mtp.");
}

// The first Llama 3 files predate the key that names a pre-tokenizer.
void llama(Metadata& metadata) {
  constexpr size_t kEndOfTurn = 128009;
  const std::span<const std::string> tokens = metadata.strings(keys::kTokens);
  if (tokens.size() > kEndOfTurn && tokens[kEndOfTurn] == "<|eot_id|>" &&
      metadata.find<std::string>(keys::kPreTokenizer).value_or("default") == "default") {
    metadata.set(keys::kPreTokenizer, std::string("llama-bpe"));
  }
}

}  // namespace

void translate_dialect(ModelFile& model) {
  naming_file(model.path, [&] {
    const std::string architecture = model.metadata.find<std::string>("general.architecture").value_or("");
    if (architecture == "gemma3") gemma3(model);
    if (architecture == "gemma4") gemma4(model);
    if (architecture == "gptoss") gpt_oss(model);
    if (architecture == "gptoss" || architecture == "gpt-oss") add_template(model.metadata, kHarmonyTemplate);
    if (architecture == "qwen35" || architecture == "qwen35moe") qwen35(model, architecture + ".");
    if (architecture == "llama") llama(model.metadata);
  });
}

}  // namespace skerry::ollama
