#include "skerry/language_model.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "api/loading.h"
#include "files/file_checks.h"
#include "text/grammar/grammar.h"

namespace skerry {
namespace {

// Serves threads in the order in which they came. With a plain mutex, one that steps in a loop would keep out the rest.
class FairLock {
 public:
  void lock() {
    const uint32_t ticket = next_++;
    for (uint32_t now = serving_; now != ticket; now = serving_) serving_.wait(now);
  }

  void unlock() {
    ++serving_;
    serving_.notify_all();
  }

 private:
  std::atomic<uint32_t> next_ = 0, serving_ = 0;
};

// A request, as the engine's callbacks fill it in. Whichever stream steps the engine advances them all.
struct Pending {
  RequestId id = 0;
  Generation generation;
  size_t read = 0;
  bool finished = false;
  std::atomic<bool> cancelled = false;
};

}  // namespace

struct LanguageModel::State {
  void step() {
    std::erase_if(pending, [](const std::shared_ptr<Pending>& request) { return request->finished; });
    for (const std::shared_ptr<Pending>& request : pending) {
      if (request->cancelled) engine->cancel(request->id);
    }
    engine->step();
  }

  // Runs make(i, on_result) for each i, with enough of them under way at once to fill the batches.
  template <class Result, class Make>
  std::vector<Result> run_each(size_t count, const Progress& progress, const Make& make) {
    const auto results = std::make_shared<std::vector<Result>>(count);
    std::vector<std::shared_ptr<Pending>> mine;
    try {
      for (size_t next = 0; next < count || !mine.empty();) {
        std::unique_lock lock(turn);
        for (; next < count && std::ssize(mine) < engine->options().max_sequences; ++next) {
          Request request = make(next, [results, next](Result result) { (*results)[next] = std::move(result); });
          require(std::ssize(request.prompt) <= engine->options().context,
                  "text {} has {} tokens, but the context holds only {}; split it, or ask to truncate it", next + 1,
                  request.prompt.size(), engine->options().context);
          const auto added = std::make_shared<Pending>();
          request.on_finish = [added](const Completion&) { added->finished = true; };
          added->id = naming_file("text " + std::to_string(next + 1), [&] { return engine->add(std::move(request)); });
          pending.push_back(mine.emplace_back(added));
        }
        step();
        std::erase_if(mine, [](const std::shared_ptr<Pending>& request) { return request->finished; });
        lock.unlock();
        if (progress) progress("texts", next - mine.size(), count);
      }
    } catch (...) {
      for (const std::shared_ptr<Pending>& request : mine) request->cancelled = true;
      throw;
    }
    return std::move(*results);
  }

  FairLock turn;  // guards `pending`, and all that changes in the engine
  std::vector<std::shared_ptr<Pending>> pending;
  std::unique_ptr<Engine> engine;

  // Parsed on demand, so that a broken template leaves the model usable for plain text.
  std::mutex template_mutex;
  std::optional<std::string> template_source;
  std::optional<ChatTemplate> chat_template;
};

struct Stream::Handle {
  ~Handle() { request->cancelled = true; }

  std::shared_ptr<LanguageModel::State> model;
  std::shared_ptr<Pending> request = std::make_shared<Pending>();
};

std::optional<std::string> Stream::poll() {
  const std::lock_guard lock(handle_->model->turn);
  Pending& request = *handle_->request;
  const std::string& text = request.generation.text;
  if (request.read == text.size() && !request.finished) handle_->model->step();
  require(request.generation.error.empty(), "{}", request.generation.error);
  if (request.read == text.size() && request.finished) return std::nullopt;
  return text.substr(std::exchange(request.read, text.size()));
}

std::optional<std::string> Stream::next() {
  for (;;) {
    if (std::optional<std::string> text = poll(); !text || !text->empty()) return text;
  }
}

void Stream::cancel() const { handle_->request->cancelled = true; }

Generation Stream::finish() {
  while (poll()) continue;
  return handle_->request->generation;
}

LanguageModel::LanguageModel(std::string_view model, const LoadOptions& options) : state_(std::make_shared<State>()) {
  state_->engine = load_engine(model, options);
  state_->template_source = options.chat_template;
}

const Tokenizer& LanguageModel::tokenizer() const { return state_->engine->tokenizer(); }
int LanguageModel::context() const { return state_->engine->options().context; }
std::string LanguageModel::device() const { return state_->engine->device().info().name; }

const ChatTemplate& LanguageModel::chat_template() const {
  const std::lock_guard lock(state_->template_mutex);
  const ModelFile& file = state_->engine->file();
  if (!state_->chat_template) {
    state_->chat_template = state_->template_source ? ChatTemplate(*state_->template_source, file.metadata, tokenizer())
                                                    : ChatTemplate::of_model(file.metadata, tokenizer());
  }
  require(state_->chat_template.has_value(), "{} has no chat template: give it one, or a text to continue",
          file.path.string());
  return *state_->chat_template;
}

Prompt LanguageModel::text_prompt(std::string_view text) const {
  return {continuation_tokens(tokenizer(), text, false)};
}

Prompt LanguageModel::chat_prompt(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  return {chat_template().encode(chat_template().render(messages, options)), options.add_generation_prompt};
}

Prompt LanguageModel::chat_prompt(std::string_view messages_json, const ChatOptions& options) const {
  return {chat_template().encode(chat_template().render(messages_json, options)), options.add_generation_prompt};
}

Stream LanguageModel::stream(Prompt prompt, const GenerateOptions& options) const {
  Stream stream;
  stream.handle_ = std::make_shared<Stream::Handle>();
  stream.handle_->model = state_;
  const std::shared_ptr<Pending> request = stream.handle_->request;
  Request asked;
  asked.prompt = std::move(prompt.tokens);
  asked.max_tokens = options.max_tokens;
  asked.sampling = options.sampling;
  asked.stop = options.stop;
  asked.starts_text = prompt.starts_text;
  if (!options.json_schema.empty() || !options.grammar.empty()) {
    asked.grammar = state_->engine->grammars().get(options.json_schema, options.grammar);
  }
  asked.on_text = [request](std::string_view text) { request->generation.text += text; };
  asked.on_finish = [request](const Completion& completion) {
    static_cast<Completion&>(request->generation) = completion;
    request->finished = true;
  };
  const std::lock_guard lock(state_->turn);
  request->id = state_->engine->add(std::move(asked));
  state_->pending.push_back(request);
  return stream;
}

Generation LanguageModel::generate(Prompt prompt, const GenerateOptions& options) const {
  return stream(std::move(prompt), options).finish();
}

std::vector<std::vector<float>> LanguageModel::embed(std::span<const std::string> texts,
                                                     const EmbeddingOptions& options, const Progress& progress) const {
  const Engine& engine = *state_->engine;
  return state_->run_each<std::vector<float>>(texts.size(), progress, [&](size_t i, const auto& on_result) {
    return embedding_request(engine, embedding_tokens(engine, texts[i], options.truncate), options, on_result);
  });
}

std::vector<float> LanguageModel::rerank(std::string_view query, std::span<const std::string> documents, bool truncate,
                                         const Progress& progress) const {
  return state_->run_each<float>(documents.size(), progress, [&](size_t i, const auto& on_result) {
    return ranking_request(*state_->engine, query, documents[i], truncate, on_result);
  });
}

const char* finish_reason_name(FinishReason reason) {
  switch (reason) {
    case FinishReason::end_token:
      return "end_token";
    case FinishReason::stop_string:
      return "stop_string";
    case FinishReason::max_tokens:
      return "max_tokens";
    case FinishReason::context_full:
      return "context_full";
    case FinishReason::cancelled:
      break;
  }
  return "cancelled";
}

}  // namespace skerry
