// An oracle: writes llama.cpp's logits for some tokens, as `skerry logits` does, or an encoder's hidden states.
#include <llama.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 7) {
    std::fputs("usage: peer_logits MODEL IDS TOKENS_A_STEP OUTPUT KEY_TYPE VALUE_TYPE\n", stderr);
    return 2;
  }
  std::vector<llama_token> tokens;
  std::istringstream ids(argv[2]);
  for (std::string id; std::getline(ids, id, ',');) tokens.push_back(std::stoi(id));
  const int count = static_cast<int>(tokens.size()), step = std::stoi(argv[3]);

  llama_backend_init();
  llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (model == nullptr) return 1;
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = settings.n_batch = count + 256;
  settings.n_threads = settings.n_threads_batch = 1;
  settings.type_k = static_cast<ggml_type>(std::stoi(argv[5]));
  settings.type_v = static_cast<ggml_type>(std::stoi(argv[6]));
  // Its more exact path, unless the values are quantised, which that does not take.
  settings.flash_attn_type =
      settings.type_v == GGML_TYPE_F16 ? LLAMA_FLASH_ATTN_TYPE_DISABLED : LLAMA_FLASH_ATTN_TYPE_ENABLED;
  char causal[8] = "";
  llama_model_meta_val_str(model, "bert.attention.causal", causal, sizeof causal);
  settings.embeddings = std::string(causal) == "false";
  settings.pooling_type = LLAMA_POOLING_TYPE_NONE;
  llama_context* context = llama_init_from_model(model, settings);
  if (context == nullptr) return 1;

  const size_t row_bytes = sizeof(float) * (settings.embeddings ? llama_model_n_embd(model)
                                                                : llama_vocab_n_tokens(llama_model_get_vocab(model)));
  const auto row = settings.embeddings ? llama_get_embeddings_ith : llama_get_logits_ith;
  std::vector<int8_t> wanted(step, 1);
  std::ofstream out(argv[4], std::ios::binary);
  for (int start = 0; start < count; start += step) {
    llama_batch batch = llama_batch_get_one(&tokens[start], std::min(step, count - start));
    batch.logits = wanted.data();
    if (llama_decode(context, batch) != 0) return 1;
    for (int i = 0; i < batch.n_tokens; ++i) {
      out.write(reinterpret_cast<const char*>(row(context, i)), row_bytes);
    }
  }
  return out.flush() ? 0 : 1;
}
