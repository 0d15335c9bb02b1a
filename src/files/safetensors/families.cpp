// One entry for each model_type. Where a setting may be left out, its fallback is that of `transformers`.
#include <algorithm>

#include "files/file_checks.h"
#include "files/safetensors/family.h"

namespace skerry::safetensors {
namespace {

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
      {"norm", "output_norm"},
      {"lm_head", "output"},
  };
}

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

struct DecoderFallbacks {
  int64_t context;
  int64_t kv_heads = 0;   // 0 for as many as there are heads
  int64_t head_size = 0;  // 0 for the width shared among the heads
};

void decoder(Translation& t, DecoderFallbacks fallback) {
  t.allow_only("hidden_act", {"silu", "swish"});
  const uint32_t width = t.count("hidden_size"), heads = t.count("num_attention_heads");
  const uint32_t head_size = t.count("head_dim", fallback.head_size == 0 ? width / heads : fallback.head_size);
  const uint32_t context = t.count("max_position_embeddings", fallback.context);
  if (fallback.kv_heads == 0 || t.config.nulls.contains("num_key_value_heads")) fallback.kv_heads = heads;
  t.set("block_count", t.count("num_hidden_layers"));
  t.set("context_length", context);
  t.set("embedding_length", width);
  t.set("feed_forward_length", t.count("intermediate_size"));
  t.set("attention.head_count", heads);
  t.set("attention.head_count_kv", t.count("num_key_value_heads", fallback.kv_heads));
  t.set("attention.key_length", head_size);
  t.set("attention.value_length", head_size);
  t.set("attention.layer_norm_rms_epsilon", static_cast<float>(t.number("rms_norm_eps", 1e-6)));
  translate_rope(t, head_size, context);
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

void mistral(Translation& t) {
  decoder(t, {.context = 131072, .kv_heads = 8});
  const int64_t sliding = sliding_layers(t, 0);
  if (sliding == 0) return;
  require(sliding == t.count("num_hidden_layers"), "layer_types of more than one kind are not supported");
  t.set("attention.sliding_window", t.count("sliding_window", 4096));
}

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
      {"qwen2", "qwen2", "model.", false, decoder_tensors(Layout::same), qwen<0>},
      {"qwen3", "qwen3", "model.", false, decoder_tensors(Layout::same), qwen<128>},
      {"gpt2", "gpt2", "transformer.", true, gpt2_tensors(), gpt2},
  };
  for (const char* key : {"quantization_config", "quantization", "compression_config"}) {
    require(!config.contains(key), "it has a {}; use the unquantised checkpoint, or a GGUF file", key);
  }
  const auto type = config.get<std::string>("model_type");
  const auto family = std::ranges::find(families, type, &Family::model_type);
  if (family != families.end()) return *family;
  std::string known;
  for (const Family& other : families) known.append(known.empty() ? "" : ", ").append(other.model_type);
  fail("the model_type {} is not supported, only {}", in_quotes(type), known);
}

}  // namespace skerry::safetensors
