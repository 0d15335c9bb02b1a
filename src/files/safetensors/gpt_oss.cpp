// gpt-oss, with its experts in MXFP4 or in floats.
#include <algorithm>
#include <map>

#include "files/derived_tensors.h"
#include "files/file_checks.h"
#include "files/safetensors/family.h"

namespace skerry::safetensors {
namespace {

constexpr size_t kBlockWeights = 32, kCodeBytes = kBlockWeights / 2;

// A checkpoint has neighbours in a byte, and the scales apart. GGUF has a block's scale first, and then pairs each
// weight of its first half with one of the second.
HostTensor mxfp4_from(const HostTensor& codes, const HostTensor& scales, const Shape& shape) {
  std::vector<std::byte> bytes(byte_size(Type::MXFP4, shape.elements()));
  auto out = bytes.begin();
  for (size_t block = 0; block < scales.bytes.size(); ++block) {
    const auto code = [&](size_t i) { return codes.bytes[block * kCodeBytes + i / 2] >> (i % 2 * 4) & std::byte{15}; };
    *out++ = scales.bytes[block];
    for (size_t i = 0; i < kCodeBytes; ++i) *out++ = code(i) | code(i + kCodeBytes) << 4;
  }
  if (codes.mapped) release_pages(codes.bytes);
  return HostTensor::from(Type::MXFP4, shape, std::move(bytes));
}

void join_blocks_and_scales(ModelFile& model) {
  constexpr std::string_view kBlocks = ".blocks";
  std::map<std::string, const FileTensor*> by_name;
  for (const FileTensor& tensor : model.tensors) by_name[tensor.name] = &tensor;
  for (FileTensor& codes : model.tensors) {
    if (!codes.name.ends_with(kBlocks)) continue;
    const std::string module = codes.name.substr(0, codes.name.size() - kBlocks.size());
    const FileTensor* scales = by_name[module + ".scales"];
    const auto bytes = [](const FileTensor& tensor) { return byte_size(tensor.type, tensor.shape.elements()); };
    require(codes.type == Type::I32 && codes.shape.rank() == 4 && codes.shape[3] * sizeof(int32_t) == kCodeBytes &&
                scales != nullptr && scales->type == Type::I32 && bytes(*scales) * kCodeBytes == bytes(codes),
            "{} should have blocks of {} bytes, and a byte of scale for each", module, kCodeBytes);
    const Shape shape{codes.shape[0], codes.shape[1], codes.shape[2] * int64_t{kBlockWeights}};
    codes = {module + ".weight", Type::MXFP4, shape, [shape, read = codes.read, read_scales = scales->read] {
               return mxfp4_from(read(), read_scales(), shape);
             }};
  }
  std::erase_if(model.tensors, [](const FileTensor& tensor) { return tensor.name.ends_with(".scales"); });
}

void finish(ModelFile& model) {
  join_blocks_and_scales(model);
  separate_gates(model, GateRows::alternate);
}

void translate(Translation& t) {
  const uint32_t head_size = translate_sizes(t, {.context = 131072, .kv_heads = 8, .head_size = 64, .epsilon = 1e-5});
  t.allow_only("swiglu_limit", 7);
  t.set("attention.sliding_window", t.count("sliding_window", 128));
  set_sliding_pattern(t, 2);
  t.set("expert_count", t.count("num_local_experts", 128));
  t.set("expert_used_count", t.count("num_experts_per_tok", 4));
  t.set("expert_feed_forward_length", t.count("intermediate_size"));
  require(t.config.contains("rope_scaling") || t.config.contains("rope_parameters"), "rope_parameters is missing");
  translate_rope(t, head_size, t.count("max_position_embeddings", 131072), {.base = 150000});
}

}  // namespace

Family gpt_oss_family() {
  std::vector<TensorRule> tensors = {
      {"embed_tokens", "token_embd"},
      {"layers.#.input_layernorm", "blk.#.attn_norm"},
      {"layers.#.self_attn.q_proj", "blk.#.attn_q"},
      {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
      {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
      {"layers.#.self_attn.sinks", "blk.#.attn_sinks.weight"},
      {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
      {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm"},
      {"layers.#.mlp.router", "blk.#.ffn_gate_inp"},
      {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight", Layout::transposed},
      {"layers.#.mlp.experts.gate_up_proj_blocks", "blk.#.ffn_gate_up_exps.blocks"},
      {"layers.#.mlp.experts.gate_up_proj_scales", "blk.#.ffn_gate_up_exps.scales"},
      {"layers.#.mlp.experts.gate_up_proj_bias", "blk.#.ffn_gate_up_exps.bias"},
      {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps.weight", Layout::transposed},
      {"layers.#.mlp.experts.down_proj_blocks", "blk.#.ffn_down_exps.blocks"},
      {"layers.#.mlp.experts.down_proj_scales", "blk.#.ffn_down_exps.scales"},
      {"layers.#.mlp.experts.down_proj_bias", "blk.#.ffn_down_exps.bias"},
      {"norm", "output_norm"},
      {"lm_head", "output"},
  };
  return {"gpt_oss", "gpt-oss", "model.", false, std::move(tensors), translate, {}, finish};
}

}  // namespace skerry::safetensors
