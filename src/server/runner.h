// One model on its devices.
#pragma once

#include "engine/audio_encoder.h"
#include "engine/reservation.h"
#include "server/worker.h"
#include "text/conversation.h"

namespace skerry::server {

struct RunnerOptions {
  std::string device = "auto";
  int threads = 0;
  EngineOptions engine;
  std::optional<std::string> chat_template;
};

struct MemoryPlan {
  std::vector<DeviceBytes> devices;
  EngineOptions sizes;
  int layers = 0, gpu_layers = 0;  // of the blocks and the output

  size_t bytes() const;
  size_t gpu_bytes() const;
  std::string device_names() const;
};

std::string text_of(const ChatPrompt& prompt);

class Runner {
 public:
  // Fits the model, and allocates nothing.
  Runner(const ModelFile& file, const RunnerOptions& options);

  // Once the weights are read, it takes requests.
  void load(LoadStep until, const Progress& progress, Metrics& metrics);

  const MemoryPlan& plan() const { return plan_; }
  // What it would take if there were room for the whole context.
  size_t wanted_bytes() const { return wanted_bytes_; }

  const Engine& engine() const { return *engine_; }
  Worker& worker() { return *worker_; }
  bool can_chat() const { return prompter_.has_value(); }
  const Prompter& prompter() const;  // an Error if it cannot
  const AudioEncoder& ears() const;  // an Error for a model that has none

  // For a prompt that is far too long, these three give an HttpError before most of the work.
  ChatPrompt render(Conversation conversation) const;
  std::vector<Token> encode(const ChatPrompt& prompt) const;
  // A text, in which `parse_control` reads control tokens, or an array of texts and tokens.
  std::vector<Token> encode(const Json& prompt, bool parse_control = true) const;

 private:
  std::optional<std::string> chat_template_;
  size_t wanted_bytes_ = 0;
  MemoryPlan plan_;
  std::unique_ptr<Engine> engine_;
  Footprint hearing_;
  Reservation for_hearing_;
  std::optional<AudioEncoder> ears_;
  std::optional<Prompter> prompter_;
  std::string no_prompter_;
  std::optional<Worker> worker_;
};

}  // namespace skerry::server
