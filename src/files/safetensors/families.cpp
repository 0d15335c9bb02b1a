// One entry for each model_type. Where a setting may be left out, its fallback is that of `transformers`.
#include <algorithm>

#include "files/derived_tensors.h"
#include "files/file_checks.h"
#include "files/safetensors/family.h"

namespace skerry::safetensors {

std::vector<TensorRule> decoder_tensors(Layout query_and_key) {
  return {
      {"embed_tokens", "token_embd"},
      {"layers.#.input_layernorm", "blk.#.attn_norm"},
      {"layers.#.self_attn.q_proj", "blk.#.attn_q", query_and_key},
      {"layers.#.self_attn.k_proj", "blk.#.attn_k", query_and_key},
      {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
      {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm"},
      {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm"},
      {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
      {"layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
      {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
      {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
      {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
      {"layers.#.mlp.gate", "blk.#.ffn_gate_inp"},
      {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight"},
      {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps.weight"},
      {"layers.#.mlp.experts.#.gate_proj", "blk.#.ffn_gate_exps"},
      {"layers.#.mlp.experts.#.up_proj", "blk.#.ffn_up_exps"},
      {"layers.#.mlp.experts.#.down_proj", "blk.#.ffn_down_exps"},
      {"layers.#.block_sparse_moe.gate", "blk.#.ffn_gate_inp"},
      {"layers.#.block_sparse_moe.experts.#.w1", "blk.#.ffn_gate_exps"},
      {"layers.#.block_sparse_moe.experts.#.w3", "blk.#.ffn_up_exps"},
      {"layers.#.block_sparse_moe.experts.#.w2", "blk.#.ffn_down_exps"},
      {"norm", "output_norm"},
      {"lm_head", "output"},
  };
}

namespace {

std::vector<TensorRule> gpt2_tensors() {
  return {
      {"wte", "token_embd"},
      {"wpe", "position_embd"},
      {"h.#.ln_1", "blk.#.attn_norm"},
      {"h.#.attn.c_attn", "blk.#.attn_qkv", Layout::transposed},
      {"h.#.attn.c_proj", "blk.#.attn_output", Layout::transposed},
      {"h.#.ln_2", "blk.#.ffn_norm"},
      {"h.#.mlp.c_fc", "blk.#.ffn_up", Layout::transposed},
      {"h.#.mlp.c_proj", "blk.#.ffn_down", Layout::transposed},
      {"ln_f", "output_norm"},
      {"lm_head", "output"},
  };
}

void decoder(Translation& t, const DecoderFallbacks& fallback, double rope_base = 10000) {
  t.allow_only("hidden_act", {"silu", "swish"});
  const uint32_t head_size = translate_sizes(t, fallback);
  translate_rope(t, head_size, t.count("max_position_embeddings", fallback.context), {.base = rope_base});
}

// How many layers see only a window: those from `first` on, unless layer_types says otherwise.
int64_t sliding_layers(const Translation& t, int64_t first) {
  if (t.config.nulls.contains("sliding_window")) return 0;
  const int64_t layers = t.count("num_hidden_layers");
  const std::span<const std::string> kinds = t.config.strings("layer_types");
  return kinds.empty() ? layers - std::clamp<int64_t>(first, 0, layers)
                       : std::ranges::count(kinds, "sliding_attention");
}

void llama(Translation& t) { decoder(t, {.context = 2048}); }

// `window` is the fallback; 0 for none.
void whole_model_window(Translation& t, int64_t window) {
  const int64_t sliding = sliding_layers(t, 0);
  if (sliding == 0 || (window == 0 && !t.config.contains("sliding_window"))) return;
  require(sliding == t.count("num_hidden_layers"), "layer_types of more than one kind are not supported");
  t.set("attention.sliding_window", t.count("sliding_window", window));
}

void mistral(Translation& t) {
  decoder(t, {.context = 131072, .kv_heads = 8});
  whole_model_window(t, 4096);
}

void mixtral(Translation& t) {
  decoder(t, {.context = 131072, .kv_heads = 8, .epsilon = 1e-5}, 1e6);
  whole_model_window(t, 0);
  t.set("expert_count", t.count("num_local_experts", 8));
  t.set("expert_used_count", t.count("num_experts_per_tok", 2));
}

void qwen3_moe(Translation& t) {
  decoder(t, {.context = 32768, .kv_heads = 4});
  t.allow_only("use_sliding_window", false);
  require(t.config.find<bool>("norm_topk_prob").value_or(false), "norm_topk_prob is off, which is not supported");
  t.set("expert_count", t.count("num_experts", t.count("num_local_experts", 128)));
  t.set("expert_used_count", t.count("num_experts_per_tok", 8));
  t.set("expert_feed_forward_length", t.count("moe_intermediate_size", 768));
}

void separate_halves(ModelFile& model) { separate_gates(model, GateRows::first_half); }

template <int64_t kHeadSize>
void qwen(Translation& t) {
  decoder(t, {.context = 32768, .kv_heads = 32, .head_size = kHeadSize});
  if (sliding_layers(t, t.config.find<int64_t>("max_window_layers").value_or(28)) > 0) {
    t.allow_only("use_sliding_window", false);
  }
}

void gpt2(Translation& t) {
  t.allow_only("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  t.allow_only("scale_attn_weights", true);
  t.allow_only("scale_attn_by_inverse_layer_idx", false);
  t.allow_only("add_cross_attention", false);
  t.set("block_count", t.count("n_layer"));
  t.set("context_length", t.count("n_positions", 1024));
  t.set("embedding_length", t.count("n_embd"));
  t.set("feed_forward_length", t.count("n_inner", int64_t{4} * t.count("n_embd")));
  t.set("attention.head_count", t.count("n_head"));
  t.set("attention.layer_norm_epsilon", static_cast<float>(t.number("layer_norm_epsilon", 1e-5)));
}

}  // namespace

const Family& find_family(const Config& config) {
  static const std::vector<Family> families = {
      {"llama", "llama", "model.", false, decoder_tensors(Layout::split_halves), llama},
      {"mistral", "llama", "model.", false, decoder_tensors(Layout::split_halves), mistral},
      {"mixtral", "llama", "model.", false, decoder_tensors(Layout::split_halves), mixtral, {}, separate_halves},
      {"qwen2", "qwen2", "model.", false, decoder_tensors(Layout::same), qwen<0>},
      {"qwen3", "qwen3", "model.", false, decoder_tensors(Layout::same), qwen<128>},
      {"qwen3_moe", "qwen3moe", "model.", false, decoder_tensors(Layout::same), qwen3_moe, {}, separate_halves},
      {"gpt2", "gpt2", "transformer.", true, gpt2_tensors(), gpt2},
      gemma3_family("gemma3"),
      gemma3_family("gemma3_text"),
      gemma4_family("gemma4"),
      gemma4_family("gemma4_text"),
      gpt_oss_family(),
      qwen35_family("qwen3_5"),
      qwen35_family("qwen3_5_text"),
      qwen35_family("qwen3_5_moe"),
      qwen35_family("qwen3_5_moe_text"),
      qwen4_family("qwen4_exp"),
      qwen4_family("qwen4_exp_text"),
      bert_family(),
  };
  const bool is_mxfp4 = config.find<std::string>("quantization_config.quant_method") == "mxfp4";
  for (const char* key : {"quantization_config", "quantization", "compression_config"}) {
    require(is_mxfp4 || !config.contains(key), "it has a {}; use the unquantised checkpoint, or a GGUF file", key);
  }
  const auto type = config.get<std::string>("model_type");
  const auto family = std::ranges::find(families, type, &Family::model_type);
  if (family != families.end()) return *family;
  std::string known;
  for (const Family& other : families) known.append(known.empty() ? "" : ", ").append(other.model_type);
  fail("the model_type {} is not supported, only {}", in_quotes(type), known);
}

}  // namespace skerry::safetensors
