// A two-layer llama with random weights and a vocabulary of single bytes, held in memory.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/engine.h"

namespace skerry::testing {

using Tokens = std::vector<int32_t>;

inline constexpr int kVocabulary = 260, kEndToken = 258, kTrainedContext = 1024;

ModelFile tiny_model();
ModelFile tiny_windowed_model(int window);  // every layer has the window
ModelFile tiny_recurrent_model();           // a qwen35, whose first layer is a delta net
FileTensor random_tensor(const std::string& name, const Shape& shape);
Tokens joined(Tokens first, const Tokens& second);
Tokens random_tokens(int count, uint32_t seed);

// Draws `count` tokens from the whole distribution.
Request seeded_request(Tokens prompt, int count, int64_t seed = 1);

// The reference device, whose results do not depend on the batch, with a record of what it is asked to do.
class WatchedDevice : public Device {
 public:
  WatchedDevice();
  DeviceInfo info() const override { return {"reference", "", free_bytes, free_bytes}; }
  Fusions fusions() const override { return inner_->fusions(); }
  std::shared_ptr<Buffer> load(const Variable& variable) override { return inner_->load(variable); }
  std::unique_ptr<Program> compile(const Schedule& schedule) override;

  size_t free_bytes = 0;
  int compiled = 0;
  std::vector<std::weak_ptr<void>> programs;

 private:
  std::shared_ptr<Device> inner_;
};

Engine tiny_engine(const EngineOptions& options = {});

// Adds them all, and steps until they have finished.
std::vector<Completion> run_together(Engine& engine, std::vector<Request> requests);

// What the request draws in an engine of its own.
Tokens alone(const Request& request);

inline auto fails_with(const std::string& part) { return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(part)); }

}  // namespace skerry::testing
