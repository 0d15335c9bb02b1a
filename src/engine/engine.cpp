#include "engine/engine.h"

#include <algorithm>
#include <future>

#include "base/math.h"
#include "engine/drafting_model.h"
#include "engine/residence.h"
#include "engine/scheduler.h"
#include "engine/special_inputs.h"
#include "engine/speculator.h"
#include "engine/step_plan.h"
#include "files/preset_keys.h"
#include "plan/graph_device.h"

namespace skerry {
namespace {

double seconds(Sequence::Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

bool has_tokenizer(const ModelFile& file) { return !file.metadata.strings("tokenizer.ggml.tokens").empty(); }

Tokenizer read_tokenizer(const ModelFile& file) {
  try {
    require(has_tokenizer(file), "the model has no tokenizer");
    return Tokenizer(file.metadata);
  } catch (const Error& error) {
    fail("{}: {}", file.path.string(), error.what());
  }
}

void take_presets(Request& request, const Metadata& metadata) {
  if (!request.on_text) return;
  const std::span<const std::string> stop = metadata.strings(preset_keys::kStop);
  if (request.stop.empty()) request.stop.assign(stop.begin(), stop.end());
  const int64_t most = metadata.find<int64_t>(preset_keys::kMaxTokens).value_or(0);
  if (request.max_tokens == Request().max_tokens && most > 0)
    request.max_tokens = std::min<int64_t>(most, request.max_tokens);
}

void send_text(const Sequence& sequence, std::string_view text) {
  if (!text.empty() && sequence.request.on_text) sequence.request.on_text(text);
}

void report_finish(Sequence& sequence) {
  if (sequence.text) send_text(sequence, sequence.text->finish());
  if (!sequence.request.on_finish) return;
  sequence.request.on_finish({
      .reason = *sequence.finished,
      .prompt_tokens = static_cast<int>(sequence.request.prompt.size()),
      .reused_tokens = sequence.reused,
      .tokens = {sequence.tokens.end() - sequence.drawn(), sequence.tokens.end()},
      .prompt_seconds = seconds(sequence.first_token - sequence.added),
      .generation_seconds = seconds(sequence.last_token - sequence.first_token),
      .stop_string = std::string(sequence.text ? sequence.text->stop_string() : ""),
      .error = sequence.error,
      .drafted_tokens = sequence.draft.drafted,
      .accepted_tokens = sequence.draft.accepted,
  });
}

}  // namespace

struct Engine::State : FittedModel {
  State(ModelFile model_file, DeviceList list, const EngineOptions& options)
      : FittedModel(fit_drafting_model(model_file, fit_devices(list), options)),
        file(std::move(model_file)),
        devices(std::move(list)),
        tokenizer(std::async(std::launch::async, read_tokenizer, std::cref(file))),
        cache(model->spec(), fit.options, fit.counts),
        residence(devices, model->spec(), cache, fit),
        plans(*model, cache, residence),
        scheduler(fit.options, cache.layout()),
        speculator(*model, fit.options, {*model, fit}, cache.layout(), scheduler, plans) {}

  void alloc();
  void commit(const Progress& progress);
  void check(const Request& request) const;
  std::unique_ptr<Sequence> start(Request request);
  void deliver(const Chunk& chunk, StepPlan& plan, int end_row, bool more);
  void deliver_accepted(const Chunk& chunk, StepPlan& plan, int end_row);
  void accept(Sequence& sequence, int32_t token, std::span<const TokenLogprob> logprobs);
  void constrain(Sequence& sequence, int32_t token);
  void report_finished();
  bool run_batch();

  ModelFile file;
  DeviceList devices;
  std::shared_future<Tokenizer> tokenizer;  // built while the weights load
  Cache cache;
  Residence residence;
  PlanCache plans;
  Scheduler scheduler;
  Speculator speculator;
  EmbeddedNames embedded_names;
  RequestId last_id = 0;
  LoadStep loaded = LoadStep::fit;
  std::once_flag grammars_made;
  std::optional<GrammarCache> grammars;
};

void Engine::State::alloc() {
  residence.alloc();
  loaded = LoadStep::alloc;
}

void Engine::State::commit(const Progress& progress) {
  residence.commit(progress);
  // A plan takes over the working memory that was held, and tells devices that split by tensors which parts to read.
  if (loaded == LoadStep::alloc || fit.options.split.mode == SplitMode::tensor) plans.get(fit.largest);
  loaded = LoadStep::commit;
}

void Engine::State::check(const Request& request) const {
  require(!request.prompt.empty(), "the prompt has no tokens");
  require(std::ssize(request.prompt) <= fit.options.context, "the prompt has {} tokens, but the context holds only {}",
          request.prompt.size(), fit.options.context);
  const int vocabulary = model->spec().vocabulary;
  for (const int32_t token : request.prompt) {
    require(token >= 0 && token < vocabulary, "a token should be from 0 to {}, but is {}", vocabulary - 1, token);
  }
  require(request.max_tokens >= 0, "max_tokens should be at least 0, but is {}", request.max_tokens);
  check_special_inputs(request, model->spec());
  require(request.logits_from >= 0, "logits_from should be at least 0, but is {}", request.logits_from);
  require(request.alternatives >= 0 && request.alternatives <= Request::kMaxAlternatives,
          "the number of likeliest tokens should be from 0 to {}, but is {}", Request::kMaxAlternatives,
          request.alternatives);
  if (const auto& limit = request.reasoning_limit) {
    require(limit->closer >= 0 && limit->closer < vocabulary, "there is no token {} to close reasoning", limit->closer);
  }
}

std::unique_ptr<Sequence> Engine::State::start(Request request) {
  take_presets(request, file.metadata);
  auto sequence = std::make_unique<Sequence>();
  sequence->id = ++last_id;
  sequence->added = sequence->first_token = sequence->last_token = Sequence::Clock::now();
  // The last token that is drawn needs no place in the context.
  const int longest = std::min<int64_t>(std::ssize(request.prompt) + request.max_tokens, fit.options.context + 1);
  sequence->tokens.reserve(longest);
  sequence->tokens.assign(request.prompt.begin(), request.prompt.end());
  embedded_names.rename(sequence->tokens, request.embedded, model->spec().width);
  sequence->runs_whole = model->spec().bidirectional;
  sequence->pages.reserve(divide_up(longest, kPageTokens));
  if (cache.layout().window > 0) sequence->state.window_pages.reserve(sequence->pages.capacity());
  sequence->next_logits = request.on_logits ? request.logits_from : std::numeric_limits<int>::max();
  if (request.max_tokens > 0) {
    if (has_tokenizer(file)) sequence->end_tokens = tokenizer.get().end_of_generation_tokens();
    sequence->sampler.emplace(request.sampling, file.metadata,
                              Sampler::Limits{model->spec().vocabulary, longest, sequence->end_tokens});
    sequence->sampler->observe(sequence->tokens, sequence->length());
    speculator.prepare(*sequence, sequence->length(), longest);
    sequence->constraint = Constraint(request);
    if (request.on_text || !request.stop.empty()) {
      // A space that a grammar asks for is part of the answer.
      sequence->text.emplace(tokenizer.get(), TextStreamOptions{.stop = request.stop,
                                                                .starts_text = request.starts_text && !request.grammar,
                                                                .shown = request.shown});
    }
  }
  sequence->request = std::move(request);
  return sequence;
}

// State changes come before the callbacks that tell of them. So if one throws, the chunks after it only run again.
void Engine::State::deliver(const Chunk& chunk, StepPlan& plan, int end_row, bool more) {
  Sequence& sequence = *chunk.sequence;
  while (sequence.next_logits < chunk.end() && !sequence.finished) {
    const int position = sequence.next_logits++;
    sequence.request.on_logits(position,
                               plan.logits(end_row - (chunk.end() - position), sequence.request.wants_hidden));
  }
  scheduler.advance(chunk, more);
  if (sequence.finished || sequence.computed < sequence.length()) return;
  sequence.last_token = Sequence::Clock::now();
  if (sequence.drawn() == 0) sequence.first_token = sequence.last_token;
  if (chunk.draws) {
    const Request& request = sequence.request;
    accept(sequence, plan.drawn(end_row - 1),
           request.on_logprobs ? plan.logprobs(end_row - 1, request.alternatives) : std::vector<TokenLogprob>());
  } else {
    scheduler.finish(sequence, FinishReason::max_tokens);
  }
}

// A draft's tokens are delivered one by one, as if each had had its own step.
void Engine::State::deliver_accepted(const Chunk& chunk, StepPlan& plan, int end_row) {
  if (chunk.draft.tokens == 0) return deliver(chunk, plan, end_row, false);
  Sequence& sequence = *chunk.sequence;
  for (int i = 0; i <= chunk.draft.accepted && !sequence.finished; ++i) {
    const bool more = i < chunk.draft.accepted;
    sequence.draft.accepted += more ? 1 : 0;
    deliver({&sequence, chunk.start + i, 1, 1, true}, plan, end_row - chunk.draft.tokens + i, more);
  }
}

// A grammar that fails ends only its own request.
void Engine::State::constrain(Sequence& sequence, int32_t token) {
  try {
    sequence.constraint.accept(token);
    if (sequence.constraint.complete()) scheduler.finish(sequence, FinishReason::end_token);
  } catch (const Error& error) {
    sequence.error = error.what();
    scheduler.finish(sequence, FinishReason::cancelled);
  }
}

void Engine::State::accept(Sequence& sequence, int32_t token, std::span<const TokenLogprob> logprobs) {
  sequence.tokens.push_back(token);
  sequence.sampler->observe(sequence.tokens, sequence.length());
  std::string text;
  if (std::ranges::count(sequence.end_tokens, token) > 0) {
    scheduler.finish(sequence, FinishReason::end_token);
  } else if (sequence.text && token < tokenizer.get().size()) {  // a model's matrices may be padded past its tokens
    text = sequence.text->push(token);
    if (sequence.text->stopped()) scheduler.finish(sequence, FinishReason::stop_string);
  }
  if (!sequence.finished) constrain(sequence, token);
  if (sequence.drawn() == sequence.request.max_tokens) scheduler.finish(sequence, FinishReason::max_tokens);
  if (sequence.length() > fit.options.context) scheduler.finish(sequence, FinishReason::context_full);
  if (sequence.request.on_token) sequence.request.on_token(token);
  if (sequence.request.on_logprobs) sequence.request.on_logprobs(logprobs);
  send_text(sequence, text);
}

void Engine::State::report_finished() {
  while (const std::unique_ptr<Sequence> sequence = scheduler.take_finished()) report_finish(*sequence);
}

Engine::Engine(ModelFile file, DeviceList devices, const EngineOptions& options, LoadStep until)
    : state_(std::make_unique<State>(std::move(file), std::move(devices), options)) {
  load(until);
}

Engine::~Engine() = default;

void Engine::load(LoadStep until, const Progress& progress) {
  // Weights that are read at once need no room held for them.
  if (until == LoadStep::alloc && state_->loaded < LoadStep::alloc) state_->alloc();
  if (until == LoadStep::commit && state_->loaded < LoadStep::commit) state_->commit(progress);
}

void Engine::check(const Request& request) const {
  state_->check(request);
  const Sampler options(request.sampling, state_->file.metadata, {.vocabulary = vocabulary_size()});
}

GrammarCache& Engine::grammars() const {
  std::call_once(state_->grammars_made, [&] { state_->grammars.emplace(tokenizer()); });
  return *state_->grammars;
}

RequestId Engine::add(Request request) {
  require(state_->loaded == LoadStep::commit, "the model's weights have not been read yet");
  state_->check(request);
  state_->scheduler.add(state_->start(std::move(request)));
  return state_->last_id;
}

void Engine::cancel(RequestId id) {
  if (Sequence* sequence = state_->scheduler.find(id)) state_->scheduler.finish(*sequence, FinishReason::cancelled);
}

// Says whether another may start while it still runs.
bool Engine::State::run_batch() {
  const std::span<Chunk> chunks = scheduler.next_batch();
  if (chunks.empty()) return false;
  StepPlan& plan = speculator.run(chunks);
  int end_row = 0;
  for (const Chunk& chunk : chunks) deliver_accepted(chunk, plan, end_row += chunk.rows);
  const auto has_finished = [](const Chunk& chunk) { return chunk.sequence->finished.has_value(); };
  return plans.has_unfinished() && std::ranges::none_of(chunks, has_finished);
}

bool Engine::step() {
  state_->report_finished();
  // Several devices work on a long prompt's pieces at once. New requests wait meanwhile, so there is a limit.
  constexpr int kPiecesForEachDevice = 4;
  try {
    for (int left = kPiecesForEachDevice * state_->fit.stages; state_->run_batch() && --left > 0;) continue;
  } catch (...) {
    state_->plans.finish();
    throw;
  }
  state_->plans.finish();
  state_->report_finished();
  return !state_->scheduler.empty();
}

Completion Engine::complete(Request request) {
  std::optional<Completion> result;
  request.on_finish = [&result, also = std::move(request.on_finish)](const Completion& completion) {
    result = completion;
    if (also) also(completion);
  };
  const RequestId id = add(std::move(request));
  try {
    while (!result) step();
  } catch (...) {
    // Its callbacks refer to frames that are about to be left.
    if (Sequence* sequence = state_->scheduler.find(id)) {
      sequence->request.on_text = nullptr;
      sequence->request.on_finish = nullptr;
    }
    cancel(id);
    throw;
  }
  return std::move(*result);
}

std::vector<size_t> Engine::weight_bytes() const {
  std::vector<size_t> bytes;
  for (const std::shared_ptr<Device>& device : devices().chosen) {
    const auto* group = dynamic_cast<const GraphDevice*>(device.get());
    if (group == nullptr) return {fit().weight_bytes};
    std::ranges::copy(group->weight_bytes(), std::back_inserter(bytes));
  }
  if (fit().devices.size() > devices().chosen.size()) bytes[0] += fit().devices.back().weights;  // the host's
  return bytes;
}

LoadStep Engine::loaded() const { return state_->loaded; }
const Fit& Engine::fit() const { return state_->fit; }
const ModelFile& Engine::file() const { return state_->file; }
const Tokenizer& Engine::tokenizer() const { return state_->tokenizer.get(); }
const ModelSpec& Engine::spec() const { return state_->model->spec(); }
std::shared_ptr<Device> Engine::shared_device() const { return state_->devices.chosen[0]; }
const DeviceList& Engine::devices() const { return state_->devices; }
const Device& Engine::device() const { return *state_->devices.chosen[0]; }
const EngineOptions& Engine::options() const { return state_->fit.options; }
int Engine::vocabulary_size() const { return state_->model->spec().vocabulary; }
StepPlan& Engine::last_plan() { return state_->plans.latest(); }

}  // namespace skerry
