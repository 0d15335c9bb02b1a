// draft_logits MODEL DEVICE BATCH FILE TOKEN...: answers the prompt greedily from a few tokens, with drafts of three
// from the model's head. It prints each guess's position and depth, and then the answer. FILE gets their logits as f32.
#include <fmt/base.h>

#include <fstream>

#include "backends/devices.h"
#include "engine/engine.h"

using namespace skerry;

int main(int argc, char** argv) try {
  require(argc > 5, "usage: draft_logits MODEL DEVICE BATCH FILE TOKEN...");
  Engine engine(
      open_model_file(argv[1]), open_device(argv[2], {.threads = 1}),
      {.context = 256, .batch_tokens = std::stoi(argv[3]), .max_sequences = 1, .draft = "mtp", .draft_tokens = 3});
  std::ofstream file(argv[4], std::ios::binary);
  Request request{.max_tokens = 30, .sampling = {.temperature = 0, .logit_bias = {{10, 100}, {11, 100}}}};
  for (int i = 5; i < argc; ++i) request.prompt.push_back(std::stoi(argv[i]));
  request.on_draft = [&](int position, int depth, std::span<const float> logits) {
    fmt::println("{} {}", position, depth);
    file.write(reinterpret_cast<const char*>(logits.data()), logits.size_bytes());
  };
  for (const int32_t token : engine.complete(request).tokens) fmt::print("{} ", token);
} catch (const std::exception& error) {
  fmt::println(stderr, "{}", error.what());
  return 1;
}
