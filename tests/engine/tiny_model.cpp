#include "engine/tiny_model.h"

#include <cmath>
#include <random>

#include "backends/devices.h"
#include "files/derived_tensors.h"

namespace skerry::testing {
namespace {

constexpr int kWidth = 32, kHidden = 32, kLayers = 2;

// Byte-level BPE spells the bytes that do not print with the code points from 256 up.
std::vector<std::string> byte_tokens() {
  std::vector<std::string> tokens;
  for (int byte = 0, shifted = 256; byte < 256; ++byte) {
    const bool prints = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int code = prints ? byte : shifted++;
    tokens.push_back(code < 128 ? std::string(1, code) : std::string{char(0xC0 | code >> 6), char(0x80 | (code & 63))});
  }
  return tokens;
}

void add_tokenizer(Metadata& metadata) {
  std::vector<std::string> tokens = byte_tokens();
  tokens.insert(tokens.end(), {"ab", "<start>", "<end>"});  // one fewer than the matrices have rows
  std::vector<int32_t> types(tokens.size(), 1);
  types[257] = types[kEndToken] = 3;
  metadata.set("tokenizer.ggml.model", std::string("gpt2"));
  metadata.set("tokenizer.ggml.pre", std::string("gpt-2"));
  metadata.set("tokenizer.ggml.tokens", tokens);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.merges", std::vector<std::string>{"a b"});
  metadata.set("tokenizer.ggml.eos_token_id", uint32_t{kEndToken});
}

class WatchedProgram : public Program {
 public:
  explicit WatchedProgram(std::shared_ptr<Program> inner) : inner_(std::move(inner)) {}
  std::span<std::byte> inputs() override { return inner_->inputs(); }
  std::span<const std::byte> outputs() override { return inner_->outputs(); }
  void run() override { inner_->run(); }
  std::vector<double> profile() override { return inner_->profile(); }

 private:
  std::shared_ptr<Program> inner_;
};

}  // namespace

FileTensor random_tensor(const std::string& name, const Shape& shape) {
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(shape.rank() == 1 ? 1 : 0, 1.5f / std::sqrt(shape[-1]));
  std::vector<float> values(shape.elements());
  for (float& value : values) value = normal(random);
  return {name, Type::F32, shape, [=] { return HostTensor::from(Type::F32, shape, values); }};
}

ModelFile tiny_model() {
  ModelFile file{.path = "tiny.gguf"};
  file.metadata.set("general.architecture", std::string("llama"));
  file.metadata.set("llama.block_count", kLayers);
  file.metadata.set("llama.context_length", kTrainedContext);
  file.metadata.set("llama.embedding_length", kWidth);
  file.metadata.set("llama.feed_forward_length", kHidden);
  file.metadata.set("llama.attention.head_count", 2);
  file.metadata.set("llama.attention.head_count_kv", 1);
  file.metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5f);
  add_tokenizer(file.metadata);

  const auto add = [&](const std::string& name, const Shape& shape) {
    file.tensors.push_back(random_tensor(name + ".weight", shape));
  };
  for (const char* name : {"token_embd", "output"}) add(name, {kVocabulary, kWidth});
  add("output_norm", {kWidth});
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string prefix = "blk." + std::to_string(layer) + ".";
    for (const char* name : {"attn_norm", "ffn_norm"}) add(prefix + name, {kWidth});
    for (const char* name : {"attn_q", "attn_output"}) add(prefix + name, {kWidth, kWidth});
    for (const char* name : {"attn_k", "attn_v"}) add(prefix + name, {kWidth / 2, kWidth});
    for (const char* name : {"ffn_gate", "ffn_up"}) add(prefix + name, {kHidden, kWidth});
    add(prefix + "ffn_down", {kWidth, kHidden});
  }
  return file;
}

ModelFile tiny_windowed_model(int window) {
  ModelFile file = tiny_model();
  file.metadata.set("llama.attention.sliding_window", window);
  return file;
}

ModelFile tiny_recurrent_model() {
  ModelFile file = tiny_model();
  const Metadata llama = file.metadata;
  for (const auto& [key, value] : llama.entries()) {
    if (key.starts_with("llama.")) file.metadata.set("qwen35" + key.substr(5), value);
  }
  file.metadata.set("general.architecture", std::string("qwen35"));
  for (const auto& [key, value] : {std::pair{"attention.key_length", 16},
                                   {"full_attention_interval", 2},
                                   {"ssm.conv_kernel", 4},
                                   {"ssm.state_size", 16},
                                   {"ssm.group_count", 1},
                                   {"ssm.time_step_rank", 2},
                                   {"ssm.inner_size", 32}}) {
    file.metadata.set(std::string("qwen35.") + key, value);
  }
  std::erase_if(file.tensors, [](const FileTensor& tensor) {
    const std::string& name = tensor.name;
    return (name.starts_with("blk.0.attn_") && name != "blk.0.attn_norm.weight") || name == "blk.1.attn_q.weight" ||
           name.ends_with("ffn_norm.weight");
  });
  const std::vector<std::pair<std::string, Shape>> tensors{{"0.attn_qkv.weight", {64, kWidth}},
                                                           {"0.attn_gate.weight", {32, kWidth}},
                                                           {"0.ssm_alpha.weight", {2, kWidth}},
                                                           {"0.ssm_beta.weight", {2, kWidth}},
                                                           {"0.ssm_conv1d.weight", {64, 4}},
                                                           {"0.ssm_dt.bias", {2}},
                                                           {"0.ssm_norm.weight", {16}},
                                                           {"0.ssm_out.weight", {kWidth, 32}},
                                                           {"0.post_attention_norm.weight", {kWidth}},
                                                           {"1.attn_q.weight", {64, kWidth}},
                                                           {"1.attn_q_norm.weight", {16}},
                                                           {"1.attn_k_norm.weight", {16}},
                                                           {"1.post_attention_norm.weight", {kWidth}}};
  for (const auto& [name, shape] : tensors) file.tensors.push_back(random_tensor("blk." + name, shape));
  file.tensors.push_back(constant_tensor("blk.0.ssm_a", {-0.002f, -0.2f}));  // one head has a long memory
  return file;
}

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tokens random_tokens(int count, uint32_t seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = random() % 256;
  return tokens;
}

Request seeded_request(Tokens prompt, int count, int64_t seed) {
  return {.prompt = std::move(prompt),
          .max_tokens = count,
          .sampling = {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0, .seed = seed, .ignore_eos = true}};
}

WatchedDevice::WatchedDevice() : inner_(open_device("reference")) {}

std::unique_ptr<Program> WatchedDevice::compile(const Schedule& schedule) {
  ++compiled;
  const std::shared_ptr<Program> program = inner_->compile(schedule);
  programs.push_back(program);
  return std::make_unique<WatchedProgram>(program);
}

Engine tiny_engine(const EngineOptions& options) { return {tiny_model(), std::make_shared<WatchedDevice>(), options}; }

std::vector<Completion> run_together(Engine& engine, std::vector<Request> requests) {
  std::vector<Completion> completions(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].on_finish = [&completions, i](const Completion& completion) { completions[i] = completion; };
    engine.add(std::move(requests[i]));
  }
  while (engine.step()) {
  }
  return completions;
}

Tokens alone(const Request& request) { return tiny_engine().complete(request).tokens; }

}  // namespace skerry::testing
