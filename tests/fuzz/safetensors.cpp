// A checkpoint's folder: its JSON files, and then the header of its tensors.
#include "fuzz/model_files.h"

void skerry::fuzz::exercise(std::string_view input) {
  constexpr size_t kDataBytes = 1 << 14;
  std::filesystem::create_directories("model/pooling");
  for (const char* name : {"config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json",
                           "modules.json", "pooling/config.json", "model.safetensors.index.json"}) {
    put_file(std::filesystem::path("model") / name, take_part(input));
  }
  // The fuzzer would seldom change a header and its length together, so one that is JSON is given a length.
  std::string tensors(input);
  if (const uint64_t length = input.size(); input.starts_with('{')) {
    tensors.insert(0, reinterpret_cast<const char*>(&length), sizeof length).append(kDataBytes, '<');
  }
  const bool is_sharded = std::filesystem::exists("model/model.safetensors.index.json");
  put_file("model/model.safetensors", is_sharded ? "" : tensors);
  put_file("model/shard.safetensors", is_sharded ? tensors : "");
  use_model(open_model_file("model"));
}
