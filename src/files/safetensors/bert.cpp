// BERT: the encoder alone, or with a head that scores a pair of texts.
#include "files/pooling.h"
#include "files/safetensors/family.h"

namespace skerry::safetensors {
namespace {

void translate(Translation& t) {
  t.allow_only("hidden_act", {"gelu"});
  t.allow_only("position_embedding_type", {"absolute"});
  t.allow_only("is_decoder", false);
  t.set("block_count", t.count("num_hidden_layers"));
  t.set("context_length", t.count("max_position_embeddings", 512));
  t.set("embedding_length", t.count("hidden_size"));
  t.set("feed_forward_length", t.count("intermediate_size"));
  t.set("attention.head_count", t.count("num_attention_heads"));
  t.set("attention.layer_norm_epsilon", static_cast<float>(t.number("layer_norm_eps", 1e-12)));
  t.set("attention.causal", false);
  t.model.metadata.set("tokenizer.ggml.token_type_count", t.count("type_vocab_size", 2));
}

// The pooler serves only a classifier.
void finish(ModelFile& model) {
  if (model.find("cls.output.weight") == nullptr) {
    std::erase_if(model.tensors, [](const FileTensor& tensor) { return tensor.name.starts_with("cls."); });
  } else {
    require(model.find("cls.weight") != nullptr, "it classifies tokens; only a classifier of texts is supported");
    set_pooling(model.metadata, TextPooling::rank);
  }
}

}  // namespace

Family bert_family() {
  std::vector<TensorRule> tensors = {
      {"embeddings.word_embeddings", "token_embd"},
      {"embeddings.position_embeddings", "position_embd"},
      {"embeddings.token_type_embeddings", "token_types"},
      {"embeddings.LayerNorm", "token_embd_norm"},
      {"encoder.layer.#.attention.self.query", "blk.#.attn_q"},
      {"encoder.layer.#.attention.self.key", "blk.#.attn_k"},
      {"encoder.layer.#.attention.self.value", "blk.#.attn_v"},
      {"encoder.layer.#.attention.output.dense", "blk.#.attn_output"},
      {"encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm"},
      {"encoder.layer.#.intermediate.dense", "blk.#.ffn_up"},
      {"encoder.layer.#.output.dense", "blk.#.ffn_down"},
      {"encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm"},
      {"pooler.dense", "cls"},
      {"classifier", "cls.output"},
  };
  return {"bert", "bert", "bert.", true, std::move(tensors), translate, {"cls.", "embeddings.position_ids"}, finish};
}

}  // namespace skerry::safetensors
