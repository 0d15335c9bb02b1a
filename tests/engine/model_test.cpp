#include "models/model.h"

#include <cmath>

#include "engine/tiny_model.h"

namespace skerry::testing {
namespace {

void expect_refused(const ModelFile& file, const std::string& message) {
  EXPECT_THAT([&] { read_model(file); }, ::testing::AllOf(fails_with("tiny.gguf: "), fails_with(message)));
}

void expect_refused(const std::string& key, Metadata::Value value, const std::string& message) {
  ModelFile file = tiny_model();
  file.metadata.set(key, std::move(value));
  expect_refused(file, message);
}

ModelFile without(const std::string& tensor) {
  ModelFile file = tiny_model();
  std::erase_if(file.tensors, [&](const FileTensor& each) { return each.name == tensor; });
  return file;
}

TEST(ReadModel, RefusesBadSettingsByName) {
  expect_refused("general.architecture", std::string("mamba"), "'mamba' is not supported");
  expect_refused("llama.block_count", 0, "llama.block_count should be from 1");
  expect_refused("llama.block_count", 1 << 24, "blk.2.attn_norm.weight is missing");
  expect_refused("llama.block_count", 1, "blk.1.attn_k.weight is no part of the model");
  expect_refused("llama.context_length", int64_t{1} << 40, "llama.context_length");
  expect_refused("llama.embedding_length", std::string("wide"), "llama.embedding_length");
  expect_refused("llama.attention.head_count", 0, "llama.attention.head_count");
  expect_refused("llama.attention.head_count_kv", 3, "should divide the 2 heads");
  expect_refused("llama.attention.key_length", 12, "multiple of 8");
  expect_refused("llama.attention.value_length", 8, "llama.attention.value_length");
  expect_refused("llama.attention.layer_norm_rms_epsilon", NAN, "epsilon");
  expect_refused("llama.attention.sliding_window", -4, "llama.attention.sliding_window");
  expect_refused("llama.attention.head_count_kv", std::vector{1, 1, 1}, "for each of the 2 layers");
  expect_refused("llama.rope.dimension_count", 18, "llama.rope.dimension_count");
  expect_refused("llama.rope.freq_base", -1.0f, "llama.rope.freq_base");
  expect_refused("llama.rope.scaling.type", std::string("longrope"), "'longrope'");
  expect_refused("llama.rope.scaling.factor", -2.0f, "llama.rope.scaling.factor");
}

TEST(ReadModel, RefusesMissingMisshapenAndUnusedTensors) {
  for (const FileTensor& tensor : tiny_model().tensors) {
    ModelFile file = without(tensor.name);
    if (tensor.name != "output.weight") expect_refused(file, tensor.name + " is missing");
    file.tensors.push_back(random_tensor(tensor.name, {3, 5, 7}));
    expect_refused(file, tensor.name + " should be");
  }
  ModelFile file = tiny_model();
  file.tensors.push_back(random_tensor("blk.0.attn_q_norm.weight", {16}));
  expect_refused(file, "blk.0.attn_q_norm.weight is no part of the model");
}

TEST(ReadModel, ReadsNoWeights) {
  ModelFile file = tiny_model();
  for (FileTensor& tensor : file.tensors) tensor.read = []() -> HostTensor { fail("read too early"); };
  EXPECT_EQ(read_model(file)->spec().states.size(), 2);
}

TEST(ReadModel, ATiedEmbeddingIsOneVariableThatMatmulCanUse) {
  const auto uses = [](const ModelFile& file) {
    const std::unique_ptr<Model> model = read_model(file);
    std::vector<Use> found;
    for (const Weight& weight : model->spec().weights) {
      if (weight->shape[0] == kVocabulary) found.push_back(weight->use);
    }
    return found;
  };
  EXPECT_EQ(uses(without("output.weight")), std::vector{Use::matmul});
  EXPECT_EQ(uses(tiny_model()), (std::vector{Use::plain, Use::matmul}));
}

}  // namespace
}  // namespace skerry::testing
