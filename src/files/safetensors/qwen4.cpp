// Qwen4, as far as it differs from Qwen3.5 with experts. Its layer that predicts further tokens is left out.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "files/derived_tensors.h"
#include "files/safetensors/family.h"

namespace skerry::safetensors {
namespace {

const Family& qwen35() {
  static const Family family = qwen35_family("qwen3_5_moe");
  return family;
}

// A setting that is one integer, a list of them, or missing. An empty list is kept as one of strings.
std::vector<int64_t> integers(const Config& config, std::string_view key) {
  if (!config.contains(key)) return {};
  if (!config.is_array(key)) return {config.get<int64_t>(key)};
  const auto* strings = std::get_if<std::vector<std::string>>(&config.entries().find(key)->second);
  return strings != nullptr && strings->empty() ? std::vector<int64_t>() : config.get<std::vector<int64_t>>(key);
}

void translate_ngrams(Translation& t) {
  const std::vector<int64_t> layers = integers(t.config, "ple_layer_ids");
  if (layers.empty()) return;
  require(layers.size() == 1 && layers[0] >= 1 && layers[0] <= t.count("num_hidden_layers"),
          "ple_layer_ids should name at most one of the layers, counting from 1");
  t.set("ple.layers", std::vector{static_cast<uint32_t>(layers[0] - 1)});
  const uint32_t length = t.count("ngram_size", 3), heads = t.count("heads_per_ngram", 8);
  require(length > 1, "ngram_size should be 2 or more, but is {}", length);
  t.set("ple.ngram_size", length);
  t.set("ple.heads_per_ngram", heads);
  t.set("ple.conv_kernel", t.count("ple_conv_kernel_size", 4));
  t.set("embedding_length_per_layer_input", t.count("ple_embed_dim", t.count("hidden_size")) / (length - 1) / heads);
  const std::vector<int64_t> ends = integers(t.config, "eos_token_id");
  require(!ends.empty(), "eos_token_id is missing, which n-grams need");
  t.set("ple.eos_token_id", static_cast<uint32_t>(ends.front()));
}

void translate(Translation& t) {
  qwen35().translate(t);
  require(t.config.contains("output_gate_type"), "output_gate_type is missing, but only \"sigmoid\" is supported");
  t.allow_only("output_gate_type", {"sigmoid"});
  t.allow_only("norm_topk_prob", true);
  t.allow_only("indexer_kv_heads", 1);
  t.set("expert_count", t.count("num_experts", 512));
  t.set("expert_used_count", t.count("num_experts_per_tok", 10));
  t.set("hyper_connection.count", t.count("hc_count", 4));
  t.set("hyper_connection.low_rank", t.count("hc_lowrank", 320));
  t.set("attention.indexer.head_count", t.count("indexer_n_heads"));
  t.set("attention.indexer.key_length", t.count("indexer_head_dim"));
  t.set("attention.indexer.top_k", t.count("indexer_budget"));

  const uint32_t layers = t.count("num_hidden_layers"), interval = t.count("full_attention_interval", 4);
  const std::span<const std::string> kinds = t.layer_types();
  std::vector<uint32_t> ratios(layers);
  for (uint32_t i = 0; i < layers; ++i) {
    const bool attends = kinds.empty() ? (i + 1) % interval == 0 : kinds[i] != "linear_attention";
    if (attends) ratios[i] = t.count("indexer_compress_ratio");
  }
  t.set("attention.compress_ratios", std::move(ratios));
  translate_ngrams(t);
}

// The constants of the n-grams' hash are keys in GGUF, and the indexer has two matrices for the checkpoint's one.
void finish(ModelFile& model) {
  constexpr std::string_view kJoined = "qk_proj";
  qwen35().finish(model);
  const int64_t size = model.metadata.get<int64_t>("qwen4exp.attention.indexer.key_length");
  std::vector<FileTensor> tensors;
  for (FileTensor& tensor : model.tensors) {
    if (tensor.name.starts_with("ple.")) {
      require(tensor.type == Type::I32, "{} should be 64-bit integers, but is {}", tensor.name, tensor.type);
      const HostTensor stored = tensor.read();
      std::vector<uint64_t> values(stored.bytes.size() / sizeof(uint64_t));
      std::memcpy(values.data(), stored.bytes.data(), values.size() * sizeof(uint64_t));
      model.metadata.set("qwen4exp." + tensor.name, std::move(values));
    } else if (const size_t at = tensor.name.find(kJoined); at != std::string::npos) {
      const auto named = [&](const char* part) { return std::string(tensor.name).replace(at, kJoined.size(), part); };
      const int64_t queries = row_count(tensor) - size;
      tensors.push_back(select_rows(tensor, named("q_proj"), {0, queries}));
      tensors.push_back(select_rows(tensor, named("k_proj"), {queries, size}));
    } else {
      tensors.push_back(std::move(tensor));
    }
  }
  model.tensors = std::move(tensors);
}

}  // namespace

Family qwen4_family(std::string_view model_type) {
  std::vector<TensorRule> tensors = {
      {"hyper_connection_mixer.hc_norm", "output_hc_norm", Layout::less_one},
      {"hyper_connection_mixer.input_mix_weight_down", "output_hc_down"},
      {"hyper_connection_mixer.input_mix_weight_up", "output_hc_up"},
      {"layers.#.attn_hyper_connection.hc_norm", "blk.#.hc_attn_norm", Layout::less_one},
      {"layers.#.attn_hyper_connection.input_mix_weight_down", "blk.#.hc_attn_down"},
      {"layers.#.attn_hyper_connection.input_mix_weight_up", "blk.#.hc_attn_up"},
      {"layers.#.attn_hyper_connection.block_inject_weight", "blk.#.hc_attn_inject"},
      {"layers.#.mlp_hyper_connection.hc_norm", "blk.#.hc_ffn_norm", Layout::less_one},
      {"layers.#.mlp_hyper_connection.input_mix_weight_down", "blk.#.hc_ffn_down"},
      {"layers.#.mlp_hyper_connection.input_mix_weight_up", "blk.#.hc_ffn_up"},
      {"layers.#.mlp_hyper_connection.block_inject_weight", "blk.#.hc_ffn_inject"},
      {"layers.#.self_attn.indexer.index_qk_proj", "blk.#.indexer.qk_proj"},
      {"layers.#.self_attn.indexer.q_layernorm", "blk.#.indexer.q_norm", Layout::less_one},
      {"layers.#.self_attn.indexer.k_layernorm", "blk.#.indexer.k_norm", Layout::less_one},
      {"layers.#.ple.key_proj", "blk.#.ple_key"},
      {"layers.#.ple.value_proj", "blk.#.ple_value"},
      {"layers.#.ple.norm_key", "blk.#.ple_norm_key", Layout::less_one},
      {"layers.#.ple.norm_query", "blk.#.ple_norm_query", Layout::less_one},
      {"layers.#.ple.norm_conv", "blk.#.ple_norm_conv", Layout::less_one},
      {"layers.#.ple.conv1d", "blk.#.ple_conv1d", Layout::depthwise},
      {"layers.#.ple.ple_embedding.ngram_embedding", "per_layer_token_embd"},
      {"layers.#.ple.ple_embedding.layer_multipliers", "ple.layer_multipliers"},
      {"layers.#.ple.ple_embedding.ngram_heads_offsets", "ple.head_offsets"},
      {"layers.#.ple.ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
  };
  std::ranges::copy(qwen35().tensors, std::back_inserter(tensors));
  return {model_type, "qwen4exp", "model.", false, std::move(tensors), translate, {"visual.", "mtp."}, finish};
}

}  // namespace skerry::safetensors
