#include "cli/responder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "api/loading.h"
#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "skerry/progress_bar.h"
#include "text/json.h"
#include "text/visible.h"

namespace skerry::cli {
namespace {

void write_out(std::string_view text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (!written) fail("cannot write to standard output: {}", std::strerror(errno));
}

// mpirun holds back an unfinished line, and sends it to standard error if anything comes there first. So under mpirun
// lines go out whole.
class AnswerWriter {
 public:
  void write(std::string_view text) {
    held_ += text;
    const size_t ready = settings().mpi_ranks ? held_.rfind('\n') + 1 : held_.size();
    write_out(std::string_view(held_).substr(0, ready));
    held_.erase(0, ready);
  }

  void finish() {
    write("\n");
    // It reads a long line in pieces.
    if (settings().mpi_ranks) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }

 private:
  std::string held_;
};

std::string speed(int64_t tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? fmt::format(", {:.1f} tokens/s", static_cast<double>(tokens) / seconds) : "";
}

}  // namespace

Responder::Responder(Engine& engine, Options options) : engine_(engine), options_(std::move(options)) {
  if (options_.raw) return;
  const Metadata& metadata = engine.file().metadata;
  template_ = options_.template_source ? ChatTemplate(*options_.template_source, metadata, engine.tokenizer())
                                       : ChatTemplate::of_model(metadata, engine.tokenizer());
  if (!template_) log(LogLevel::warn, "this model has no chat template, so it continues the text it is given");
}

std::vector<Token> Responder::prompt(std::span<const ChatMessage> turns) const {
  if (!template_) {
    const std::string text = (options_.system ? *options_.system + "\n\n" : "") + turns.back().content;
    return continuation_tokens(engine_.tokenizer(), text, options_.raw);
  }
  std::vector<ChatMessage> messages;
  if (options_.system) messages.push_back({"system", *options_.system});
  messages.insert(messages.end(), turns.begin(), turns.end());
  return template_->encode(template_->render(messages, {.variables_json = options_.template_variables}));
}

Answer Responder::answer(std::vector<Token> prompt, const std::atomic<bool>& interrupted) {
  const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  Answer answer;
  AnswerWriter writer;
  Request request = options_.request;
  request.prompt = std::move(prompt);
  request.starts_text = has_template();
  options_.audio.insert(engine_, request);
  // The engine reports nothing before the first token, so a prompt's progress is counted in whole batches.
  const int64_t prompt_tokens = std::ssize(request.prompt);
  int64_t read = 0;
  const auto advance = [&, progress = progress_bar(ProgressUnit::items)](int64_t tokens) {
    if (read < prompt_tokens) progress("prompt", read = std::min(read + tokens, prompt_tokens), prompt_tokens);
  };
  request.on_token = [&](Token) { advance(prompt_tokens); };
  request.on_text = [&](std::string_view text) {
    answer.text += text;
    writer.write(on_terminal ? with_visible_controls(text) : text);
  };
  request.on_finish = [&](const Completion& completion) { answer.completion = completion; };
  const RequestId id = engine_.add(std::move(request));
  advance(0);
  while (engine_.step()) {
    advance(engine_.options().batch_tokens);
    if (interrupted) engine_.cancel(id);
  }
  writer.finish();

  const Completion& done = answer.completion;
  require(done.error.empty(), "{}", done.error);
  total_.prompt_tokens += done.prompt_tokens;
  total_.reused_tokens += done.reused_tokens;
  total_.tokens.insert(total_.tokens.end(), done.tokens.begin(), done.tokens.end());
  total_.drafted_tokens += done.drafted_tokens;
  total_.accepted_tokens += done.accepted_tokens;
  total_.prompt_seconds += done.prompt_seconds;
  total_.generation_seconds += done.generation_seconds;
  return answer;
}

std::string Responder::statistics() const {
  const Json counts{{"prompt_tokens", total_.prompt_tokens},           {"reused_tokens", total_.reused_tokens},
                    {"generated_tokens", total_.tokens.size()},        {"drafted_tokens", total_.drafted_tokens},
                    {"accepted_tokens", total_.accepted_tokens},       {"prompt_seconds", total_.prompt_seconds},
                    {"generation_seconds", total_.generation_seconds}, {"weight_bytes", engine_.weight_bytes()}};
  return counts.dump();
}

void show_speeds(const Completion& completion) {
  const int64_t generated = std::ssize(completion.tokens);
  const int computed = completion.prompt_tokens - completion.reused_tokens;
  // The first token of the answer comes with the prompt.
  const std::string line =
      fmt::format("prompt: {} tokens{}{} | answer: {} tokens{}", completion.prompt_tokens,
                  completion.reused_tokens > 0 ? fmt::format(" ({} cached)", completion.reused_tokens) : "",
                  generated > 0 ? speed(computed, completion.prompt_seconds) : "", generated,
                  speed(generated - 1, completion.generation_seconds));
  const std::string drafts =
      completion.drafted_tokens == 0
          ? ""
          : fmt::format(" | drafts: {} of {} accepted", completion.accepted_tokens, completion.drafted_tokens);
  fmt::println(stderr, "[{}{}]", line, drafts);
}

}  // namespace skerry::cli
