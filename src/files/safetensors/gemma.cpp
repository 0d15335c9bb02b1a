// Gemma 3 and Gemma 4. Their vision towers are left out.
#include <algorithm>
#include <cmath>

#include "files/derived_tensors.h"
#include "files/file_checks.h"
#include "files/safetensors/family.h"
#include "files/tokenizer_keys.h"

namespace skerry::safetensors {
namespace {

const std::string kGlobalRope = "rope_parameters.full_attention.", kWindowedRope = "rope_parameters.sliding_attention.";

std::vector<TensorRule> text_tensors(Layout norm) {
  return {
      {"embed_tokens", "token_embd"},
      {"embed_tokens_per_layer", "per_layer_token_embd"},
      {"per_layer_model_projection", "per_layer_model_proj"},
      {"per_layer_projection_norm", "per_layer_proj_norm"},
      {"layers.#.input_layernorm", "blk.#.attn_norm", norm},
      {"layers.#.self_attn.q_proj", "blk.#.attn_q"},
      {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
      {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
      {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm", norm},
      {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm", norm},
      {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
      {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm", norm},
      {"layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", norm},
      {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
      {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
      {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
      {"layers.#.post_feedforward_layernorm_1", "blk.#.post_ffw_norm_1"},
      {"layers.#.router.scale", "blk.#.ffn_gate_inp.scale"},
      {"layers.#.router.proj", "blk.#.ffn_gate_inp"},
      {"layers.#.router.per_expert_scale", "blk.#.ffn_down_exps.scale"},
      {"layers.#.pre_feedforward_layernorm_2", "blk.#.pre_ffw_norm_2"},
      {"layers.#.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight"},
      {"layers.#.experts.down_proj", "blk.#.ffn_down_exps.weight"},
      {"layers.#.post_feedforward_layernorm_2", "blk.#.post_ffw_norm_2"},
      {"layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", norm},
      {"layers.#.per_layer_input_gate", "blk.#.inp_gate"},
      {"layers.#.per_layer_projection", "blk.#.proj"},
      {"layers.#.post_per_layer_input_norm", "blk.#.post_norm"},
      {"layers.#.layer_scalar", "blk.#.layer_output_scale.weight"},
      {"norm", "output_norm", norm},
      {"lm_head", "output"},
  };
}

// Under the names of a projector file, in which conv_norm is the norm before the convolution's block.
constexpr TensorRule kAudioTensors[] = {
    {"audio_tower.subsample_conv_projection.layer0.conv", "a.conv1d.0"},
    {"audio_tower.subsample_conv_projection.layer0.norm", "a.conv1d.0.norm"},
    {"audio_tower.subsample_conv_projection.layer1.conv", "a.conv1d.1"},
    {"audio_tower.subsample_conv_projection.layer1.norm", "a.conv1d.1.norm"},
    {"audio_tower.subsample_conv_projection.input_proj_linear", "a.input_projection"},
    {"audio_tower.layers.#.feed_forward1.pre_layer_norm", "a.blk.#.ffn_norm"},
    {"audio_tower.layers.#.feed_forward1.ffw_layer_1", "a.blk.#.ffn_up"},
    {"audio_tower.layers.#.feed_forward1.ffw_layer_2", "a.blk.#.ffn_down"},
    {"audio_tower.layers.#.feed_forward1.post_layer_norm", "a.blk.#.ffn_post_norm"},
    {"audio_tower.layers.#.norm_pre_attn", "a.blk.#.attn_pre_norm"},
    {"audio_tower.layers.#.self_attn.q_proj", "a.blk.#.attn_q"},
    {"audio_tower.layers.#.self_attn.k_proj", "a.blk.#.attn_k"},
    {"audio_tower.layers.#.self_attn.v_proj", "a.blk.#.attn_v"},
    {"audio_tower.layers.#.self_attn.relative_k_proj", "a.blk.#.attn_k_rel"},
    {"audio_tower.layers.#.self_attn.per_dim_scale", "a.blk.#.per_dim_scale.weight", Layout::before_softplus},
    {"audio_tower.layers.#.self_attn.post", "a.blk.#.attn_out"},
    {"audio_tower.layers.#.norm_post_attn", "a.blk.#.attn_post_norm"},
    {"audio_tower.layers.#.lconv1d.pre_layer_norm", "a.blk.#.conv_norm"},
    {"audio_tower.layers.#.lconv1d.linear_start", "a.blk.#.conv_pw1"},
    {"audio_tower.layers.#.lconv1d.depthwise_conv1d", "a.blk.#.conv_dw", Layout::depthwise},
    {"audio_tower.layers.#.lconv1d.conv_norm", "a.blk.#.norm_conv"},
    {"audio_tower.layers.#.lconv1d.linear_end", "a.blk.#.conv_pw2"},
    {"audio_tower.layers.#.feed_forward2.pre_layer_norm", "a.blk.#.ffn_norm_1"},
    {"audio_tower.layers.#.feed_forward2.ffw_layer_1", "a.blk.#.ffn_up_1"},
    {"audio_tower.layers.#.feed_forward2.ffw_layer_2", "a.blk.#.ffn_down_1"},
    {"audio_tower.layers.#.feed_forward2.post_layer_norm", "a.blk.#.ffn_post_norm_1"},
    {"audio_tower.layers.#.norm_out", "a.blk.#.ln2"},
    {"audio_tower.output_proj", "a.pre_encode.out"},
    {"embed_audio.embedding_projection", "mm.a.input_projection"},
};

// Gives the head size of the windowed layers.
uint32_t translate_shared(Translation& t) {
  t.allow_only("hidden_activation", {"gelu_pytorch_tanh"});
  const uint32_t head_size = translate_sizes(t, {.context = 131072, .kv_heads = 4, .head_size = 256, .heads = 8});
  if (const auto cap = t.config.find<double>("final_logit_softcapping")) {
    t.set("final_logit_softcapping", static_cast<float>(*cap));
  }
  t.allow_only(kWindowedRope + "rope_type", {"default"});
  t.set("rope.freq_base_swa",
        static_cast<float>(t.number(kWindowedRope + "rope_theta", t.number("rope_local_base_freq", 10000))));
  return head_size;
}

void gemma3(Translation& t) {
  const uint32_t head_size = translate_shared(t);
  t.allow_only("use_bidirectional_attention", false);
  t.allow_only("attn_logit_softcapping", 0.0);
  t.set("attention.scale", static_cast<float>(1 / std::sqrt(t.number("query_pre_attn_scalar", 256))));
  t.set("attention.sliding_window", t.count("sliding_window", 4096));
  set_sliding_pattern(t, t.count("sliding_window_pattern", 6));
  translate_rope(t, head_size, t.count("max_position_embeddings", 131072),
                 {.base = 1e6, .object = t.config.contains("rope_parameters.full_attention") ? kGlobalRope : ""});
}

// A size of the global layers, which `transformers` writes for each of them and the publisher wrote once.
uint32_t global_size(const Translation& t, const std::string& name, uint32_t otherwise) {
  for (const auto& [key, value] : t.config.entries()) {
    if (key.starts_with("per_layer_config.") && key.ends_with("." + name)) return t.count(key);
  }
  return otherwise;
}

// Only some of the global layers' pairs turn. GGUF divides the others' frequencies by a huge number.
void translate_proportional_rope(Translation& t, uint32_t head_size) {
  constexpr float kStill = 1e30f;
  require(head_size <= kMaxHeadSize, "the global head size should be at most {}, but is {}", kMaxHeadSize, head_size);
  t.allow_only(kGlobalRope + "rope_type", {"proportional"});
  t.allow_only(kGlobalRope + "factor", 1);
  const double share = t.number(kGlobalRope + "partial_rotary_factor", t.config.contains("rope_parameters") ? 1 : 0.25);
  std::vector<float> divisors(head_size / 2, kStill);
  std::fill_n(divisors.begin(), static_cast<size_t>(std::min(share, 1.0) * head_size / 2), 1.0f);
  t.model.tensors.push_back(constant_tensor("rope_freqs.weight", std::move(divisors)));
  t.set("rope.freq_base", static_cast<float>(t.number(kGlobalRope + "rope_theta", 1e6)));
  t.set("rope.dimension_count", head_size);
}

// GGUF has no keys for the conformer's other settings, which all published models share.
void translate_audio(Translation& t) {
  const std::string audio = "audio_config.";
  t.allow_only(audio + "hidden_act", {"silu"});
  using Setting = std::pair<const char*, double>;
  for (const auto& [name, value] : {Setting{"attention_chunk_size", 12}, Setting{"attention_context_left", 13},
                                    Setting{"attention_context_right", 0}, Setting{"attention_logit_cap", 50},
                                    Setting{"residual_weight", 0.5}, Setting{"rms_norm_eps", 1e-6}}) {
    t.allow_only(audio + name, value);
  }
  const uint32_t width = t.count(audio + "hidden_size", 1024);
  Metadata& keys = t.model.metadata;
  keys.set("clip.has_audio_encoder", true);
  keys.set("clip.audio.projector_type", std::string("gemma4a"));
  keys.set("clip.audio.block_count", t.count(audio + "num_hidden_layers", 12));
  keys.set("clip.audio.embedding_length", width);
  keys.set("clip.audio.feed_forward_length", 4 * width);
  keys.set("clip.audio.attention.head_count", t.count(audio + "num_attention_heads", 8));
  keys.set("clip.audio.attention.layer_norm_epsilon", 1e-6f);
  keys.set("clip.audio.num_mel_bins", uint32_t{128});
  keys.set("clip.audio.projection_dim", t.count("hidden_size"));
}

void gemma4(Translation& t) {
  const uint32_t windowed_size = translate_shared(t);
  t.allow_only("use_bidirectional_attention", {"vision"});
  std::vector<bool> slides = sliding_pattern(t, 6);
  slides.back() = false;
  const auto shared = t.config.find<int64_t>("num_kv_shared_layers").value_or(0);
  const uint32_t kv_heads = t.count("num_key_value_heads", 4), hidden = t.count("intermediate_size");
  const bool keys_are_values = t.config.find<bool>("attention_k_eq_v").value_or(false);
  const uint32_t global_heads = global_size(
      t, "num_key_value_heads", keys_are_values ? t.count("num_global_key_value_heads", kv_heads) : kv_heads);
  const bool widens = t.config.find<bool>("use_double_wide_mlp").value_or(false);
  std::vector<uint32_t> heads_by_layer, hidden_by_layer;
  for (int64_t i = 0; i < std::ssize(slides); ++i) {
    heads_by_layer.push_back(slides[i] ? kv_heads : global_heads);
    hidden_by_layer.push_back(widens && std::ssize(slides) - i <= shared ? 2 * hidden : hidden);
  }
  const uint32_t head_size = global_size(t, "head_dim", t.count("global_head_dim", 512));
  for (const char* key : {"attention.key_length", "attention.value_length"}) t.set(key, head_size);
  for (const char* key : {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"}) {
    t.set(key, windowed_size);
  }
  t.set("attention.head_count_kv", std::move(heads_by_layer));
  t.set("feed_forward_length", std::move(hidden_by_layer));
  t.set("attention.sliding_window", t.count("sliding_window", 512));
  t.set("attention.sliding_window_pattern", std::move(slides));
  t.set("attention.shared_kv_layers", shared == 0 ? 0 : t.count("num_kv_shared_layers"));
  const std::string input_size = "hidden_size_per_layer_input";
  const bool has_inputs = t.config.find<int64_t>(input_size) != 0 && !t.config.nulls.contains(input_size);
  t.set("embedding_length_per_layer_input", has_inputs ? t.count(input_size, 256) : 0);
  translate_proportional_rope(t, head_size);
  if (t.config.find<bool>("enable_moe_block").value_or(false)) {
    t.set("expert_count", t.count("num_experts"));
    t.set("expert_used_count", t.count("top_k_experts"));
    t.set(
        "expert_feed_forward_length",
        t.count(t.config.contains("expert_intermediate_size") ? "expert_intermediate_size" : "moe_intermediate_size"));
  }
  if (t.config.contains("audio_config")) translate_audio(t);
}

// As in published files, the markup of reasoning and of tool calls is text that an answer shows.
void finish_gemma4_tokenizer(ModelFile& model) {
  namespace keys = tokenizer_keys;
  constexpr std::string_view kMarkup[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                          "<|tool_response>", "<tool_response|>", "<|\"|>"};
  if (model.metadata.find<std::string>(keys::kModel) != "llama") return;
  const std::span<const std::string> tokens = model.metadata.strings(keys::kTokens);
  auto kinds = std::get<std::vector<int32_t>>(model.metadata.entries().at(keys::kKinds));
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (std::ranges::count(kMarkup, tokens[i]) > 0) kinds[i] = static_cast<int32_t>(TokenKind::user_defined);
  }
  model.metadata.set(keys::kKinds, std::move(kinds));
  model.metadata.set(keys::kModel, std::string("gemma4"));
  model.metadata.erase(keys::kPreTokenizer);
}

}  // namespace

Family gemma3_family(std::string_view model_type) {
  return {model_type,
          "gemma3",
          "model.",
          true,
          text_tensors(Layout::less_one),
          gemma3,
          {"vision_tower.", "multi_modal_projector."}};
}

Family gemma4_family(std::string_view model_type) {
  std::vector<TensorRule> tensors = text_tensors(Layout::same);
  std::ranges::copy(kAudioTensors, std::back_inserter(tensors));
  return {model_type,
          "gemma4",
          "model.",
          true,
          std::move(tensors),
          gemma4,
          {"vision_tower.", "embed_vision."},
          finish_gemma4_tokenizer};
}

}  // namespace skerry::safetensors
