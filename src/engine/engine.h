// Runs requests in ragged batches over a paged cache. One thread at a time may use an engine.
#pragma once

#include <memory>
#include <optional>

#include "engine/device_list.h"
#include "engine/request.h"
#include "files/model_file.h"
#include "files/progress.h"

namespace skerry {

class GrammarCache;
struct ModelSpec;
class StepPlan;
class Tokenizer;
struct Fit;

struct EngineOptions {
  static constexpr int kMaxContext = 1 << 24, kMaxCacheTokens = 1 << 28, kMaxBatchTokens = 1 << 16,
                       kMaxSequences = 4096, kMaxDraftTokens = 14;

  int context = 0;        // the longest sequence; 0 for the model's own, or as much of it as fits
  int cache_tokens = 0;   // for all sequences together; 0 for one context
  int batch_tokens = 0;   // the most in one step; 0 for 512 on the CPU and 2,048 on a GPU
  int max_sequences = 0;  // further requests wait; 0 for 256, or fewer if their recurrent state is large

  std::string cache_type_k = "f16", cache_type_v = "f16";  // each f16, q8_0 or q4_0, or both bf16

  // The most that snapshots of recurrent state and windows may take. Such a model reuses a prefix only from one.
  std::optional<int64_t> snapshot_bytes;  // by default two for each sequence, within a share of the free memory

  SplitOptions split;
  size_t bytes_set_aside = 0;  // of the first device's free memory, for something else

  // Where drafted tokens come from: none, ngram (the context), mtp (the file's head), or a smaller model, by path or
  // name. auto takes the context, and also a head that costs little to keep.
  std::string draft = "auto";
  int draft_tokens = 0;  // in every draft; 0 to follow the acceptance and the load
};

enum class LoadStep {
  fit,     // plans the memory, and takes none
  alloc,   // reserves it
  commit,  // reads the weights
};

class Engine {
 public:
  Engine(ModelFile file, DeviceList devices, const EngineOptions& options = {}, LoadStep until = LoadStep::commit);
  ~Engine();

  // Takes the steps up to `until` that are still to come. `progress` counts the weights' bytes.
  void load(LoadStep until, const Progress& progress = {});
  LoadStep loaded() const;
  const Fit& fit() const;

  // The Error that add() would give, if any. Any thread may call it at any time, as it may grammars().
  void check(const Request& request) const;
  GrammarCache& grammars() const;

  // Queues a request. A bad one is an Error, such as a prompt that is longer than the context. Whatever start the
  // prompt shares with an earlier request's prompt and answer is not computed again.
  RequestId add(Request request);

  // The request runs no further, and finishes in the next step(). One that has finished is ignored.
  void cancel(RequestId id);

  // Runs one batch, or on several devices a few that are all pieces of prompts. Says whether any request is left.
  bool step();

  // Adds a request, and steps until it has finished.
  Completion complete(Request request);

  const ModelFile& file() const;
  const Tokenizer& tokenizer() const;  // an Error if the file has none
  const ModelSpec& spec() const;
  const DeviceList& devices() const;
  const Device& device() const;  // the first
  std::shared_ptr<Device> shared_device() const;
  const EngineOptions& options() const;  // with every 0 resolved
  int vocabulary_size() const;
  std::vector<size_t> weight_bytes() const;  // that each rank has loaded

  // The plan that the latest step ran, with its inputs still in place, for profiling.
  StepPlan& last_plan();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace skerry
