// Qwen3.5 to 3.8, dense or with experts. The vision tower is left out.
#include <algorithm>
#include <cmath>

#include "files/derived_tensors.h"
#include "files/file_checks.h"
#include "files/safetensors/family.h"

namespace skerry::safetensors {
namespace {

void translate_layer_kinds(Translation& t) {
  const std::span<const std::string> kinds = t.layer_types();
  std::vector<bool> recurrent;
  for (const std::string& kind : kinds) {
    require(kind == "linear_attention" || kind == "full_attention" ||
                (kind == "qwen_sparse_attention" && t.config.contains("indexer_budget")),
            "the layer type {} is unknown", in_quotes(kind));
    recurrent.push_back(kind == "linear_attention");
  }
  // Not every reader takes the list, so the interval follows it too.
  const auto first_full =
      static_cast<uint32_t>(std::find(recurrent.begin(), recurrent.end(), false) - recurrent.begin());
  t.set("full_attention_interval", kinds.empty() ? t.count("full_attention_interval", 4) : first_full + 1);
  if (!kinds.empty()) t.set("attention.recurrent_layers", std::move(recurrent));
}

void translate_hybrid(Translation& t, const DecoderFallbacks& fallback) {
  t.allow_only("hidden_act", {"silu", "swish"});
  const uint32_t head_size = translate_sizes(t, fallback);
  translate_rope(t, head_size, t.count("max_position_embeddings", fallback.context), {.rotated_share = 0.25});
  auto sections =
      t.config.find<std::vector<int64_t>>("rope_parameters.mrope_section").value_or(std::vector<int64_t>{11, 11, 10});
  sections.resize(4);
  t.set("rope.dimension_sections", std::vector<int32_t>(sections.begin(), sections.end()));

  const uint32_t heads = t.count("linear_num_value_heads", 32), key_heads = t.count("linear_num_key_heads", 16);
  const uint64_t inner = uint64_t{heads} * t.count("linear_value_head_dim", 128);
  require(heads % key_heads == 0 && inner <= INT32_MAX,
          "linear_num_value_heads should be a multiple of the {} key heads, and hold at most {} values, but is {}",
          key_heads, INT32_MAX, heads);
  t.set("ssm.conv_kernel", t.count("linear_conv_kernel_dim", 4));
  t.set("ssm.state_size", t.count("linear_key_head_dim", 128));
  t.set("ssm.group_count", key_heads);
  t.set("ssm.time_step_rank", heads);
  t.set("ssm.inner_size", static_cast<uint32_t>(inner));
  translate_layer_kinds(t);
}

void dense(Translation& t) { translate_hybrid(t, {.context = 32768, .kv_heads = 4, .head_size = 256}); }

void with_experts(Translation& t) {
  const uint32_t shared = t.count("shared_expert_intermediate_size", 512);
  translate_hybrid(t, {.context = 32768, .kv_heads = 2, .head_size = 256, .hidden = shared});
  t.set("expert_count", t.count("num_experts", 256));
  t.set("expert_used_count", t.count("num_experts_per_tok", 8));
  t.set("expert_feed_forward_length", t.count("moe_intermediate_size", 512));
  t.set("expert_shared_feed_forward_length", shared);
}

// GGUF counts the head that predicts further tokens as one more layer. Only its first layer is kept.
void number_head(std::vector<FileTensor>& tensors, Metadata& metadata) {
  const std::string prefix = metadata.get<std::string>("general.architecture") + ".";
  const int64_t layers = metadata.get<int64_t>(prefix + "block_count");
  const std::string layer = "layers." + std::to_string(layers) + ".", first = "mtp.layers.0.";
  const auto is_named = [](const char* part) {
    return [part](const FileTensor& tensor) { return tensor.name.find(part) != std::string::npos; };
  };
  if (std::ranges::any_of(tensors, is_named("mtp.fc."))) {
    for (FileTensor& tensor : tensors) {
      const size_t at = tensor.name.find("mtp.");
      if (at == std::string::npos) continue;
      const std::string name = tensor.name.substr(at);
      if (name.starts_with(first)) tensor.name = layer + name.substr(first.size());
      if (!name.starts_with("mtp.layers.")) tensor.name = layer + "head" + name.substr(name.find('.'));
    }
    metadata.set(prefix + "block_count", static_cast<uint32_t>(layers + 1));
    metadata.set(prefix + "nextn_predict_layers", uint32_t{1});
    const std::string kinds = prefix + "attention.recurrent_layers";
    if (const auto listed = metadata.find<std::vector<int64_t>>(kinds)) {
      std::vector<bool> recurrent(listed->begin(), listed->end());
      recurrent.push_back(false);
      metadata.set(kinds, std::move(recurrent));
    }
  }
  std::erase_if(tensors, is_named("mtp."));
}

// A checkpoint keeps together the value heads that share a key head, and GGUF deals them out in turn.
void finish(ModelFile& model) {
  const std::string prefix = model.metadata.get<std::string>("general.architecture") + ".ssm.";
  const auto count = [&](const char* key) { return model.metadata.get<int64_t>(prefix + key); };
  const int64_t key_heads = count("group_count"), heads = count("time_step_rank"), size = count("inner_size") / heads;
  for (FileTensor& tensor : model.tensors) {
    const auto is = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::any_of(names, [&](std::string_view name) { return tensor.name.ends_with(name); });
    };
    if (is({".ssm_a"})) tensor = in_f32(tensor, [](float log) { return -std::exp(log); });
    if (is({".ffn_gate_inp_shexp.weight"})) tensor = reshaped(tensor, {tensor.shape.elements()});
    if (is({".ssm_a", ".ssm_dt.bias", ".ssm_alpha.weight", ".ssm_beta.weight"})) {
      tensor = dealt_out(tensor, 0, {key_heads, heads / key_heads, 1});
    } else if (is({".attn_qkv.weight", ".attn_gate.weight", ".ssm_conv1d.weight", ".ssm_out.weight"})) {
      tensor = dealt_out(tensor, is({".ssm_out.weight"}) ? 1 : 0, {key_heads, heads / key_heads, size});
    }
  }
  separate_gates(model, GateRows::first_half);
}

}  // namespace

Family qwen35_family(std::string_view model_type) {
  std::vector<TensorRule> tensors = {
      {"embed_tokens", "token_embd"},
      {"layers.#.input_layernorm", "blk.#.attn_norm", Layout::less_one},
      {"layers.#.linear_attn.in_proj_qkv", "blk.#.attn_qkv"},
      {"layers.#.linear_attn.in_proj_z", "blk.#.attn_gate"},
      {"layers.#.linear_attn.in_proj_b", "blk.#.ssm_beta"},
      {"layers.#.linear_attn.in_proj_a", "blk.#.ssm_alpha"},
      {"layers.#.linear_attn.conv1d", "blk.#.ssm_conv1d", Layout::depthwise},
      {"layers.#.linear_attn.A_log", "blk.#.ssm_a"},
      {"layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias"},
      {"layers.#.linear_attn.norm", "blk.#.ssm_norm"},
      {"layers.#.linear_attn.out_proj", "blk.#.ssm_out"},
      {"layers.#.self_attn.q_proj", "blk.#.attn_q"},
      {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
      {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
      {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm", Layout::less_one},
      {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm", Layout::less_one},
      {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
      {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm", Layout::less_one},
      {"layers.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp"},
      {"layers.#.mlp.shared_expert.gate_proj", "blk.#.ffn_gate_shexp"},
      {"layers.#.mlp.shared_expert.up_proj", "blk.#.ffn_up_shexp"},
      {"layers.#.mlp.shared_expert.down_proj", "blk.#.ffn_down_shexp"},
      {"layers.#.head.fc", "blk.#.nextn.eh_proj"},
      {"layers.#.head.pre_fc_norm_embedding", "blk.#.nextn.enorm", Layout::less_one},
      {"layers.#.head.pre_fc_norm_hidden", "blk.#.nextn.hnorm", Layout::less_one},
      {"layers.#.head.norm", "blk.#.nextn.shared_head_norm", Layout::less_one},
      {"norm", "output_norm", Layout::less_one},
  };
  // The first rule for a name holds, so these add only the MLPs and the head.
  std::ranges::copy(decoder_tensors(Layout::same), std::back_inserter(tensors));
  const bool has_experts = model_type.starts_with("qwen3_5_moe");
  return {model_type,         has_experts ? "qwen35moe" : "qwen35", "model.",    false,
          std::move(tensors), has_experts ? with_experts : dense,   {"visual."}, finish,
          number_head};
}

}  // namespace skerry::safetensors
