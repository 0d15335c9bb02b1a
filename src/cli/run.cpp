#include <sys/ioctl.h>
#include <unistd.h>

#include <fstream>
#include <limits>

#include "base/log.h"
#include "cli/chat.h"
#include "cli/command.h"
#include "cli/model_options.h"
#include "cli/responder.h"
#include "cli/text_file.h"
#include "ranks/job.h"
#include "text/grammar/grammar.h"

namespace skerry::cli {
namespace {

bool input_is_waiting() {
  int bytes = 0;
  return isatty(STDIN_FILENO) == 0 && ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

class Run : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    options.add("PROMPT,-p,--prompt", prompt_,
                "What to answer. Without it, read standard input, or chat on a terminal");
    options.add("-f,--file", file_, "Read the prompt from this file (- for standard input), before any PROMPT")
        .value_name("FILE");
    options.add("--system,--system-prompt", answers_.system, "The system message");
    answers_.audio.declare(options);
    options.add("--raw", answers_.raw, "Use no chat template: continue the prompt, reading control tokens in it");
    options.add("--chat-template-file", template_file_, "A Jinja template in place of the model's").value_name("FILE");
    options
        .add("--chat-template-kwargs", answers_.template_variables,
             R"(Template variables, as in {"enable_thinking": false})")
        .value_name("JSON");
    options.add("-n,--predict,--n-predict", max_tokens_, "The most tokens in an answer; -1 for no limit")
        .range(-1, std::numeric_limits<int>::max());
    options.add("-r,--stop,--reverse-prompt", answers_.request.stop,
                "End the answer before this text; may be repeated");
    declare_sampling(options, answers_.request.sampling);
    options.add("-j,--json-schema", schema_, "Answer in JSON that obeys this schema; {} for any").value_name("JSON");
    options.add("--json-schema-file", schema_file_, "The same, from a file").value_name("FILE");
    options.add("--grammar", grammar_, "Answer in this GBNF grammar").value_name("GBNF");
    options.add("--grammar-file", grammar_file_, "The same, from a file").value_name("FILE");
    declare_draft(options, model_.engine, "auto");
    options.add("--stats", statistics_file_, "Write the run's counts to this file as JSON").value_name("FILE");
  }

  void run() override {
    if (answers_.raw && (answers_.system || template_file_ || !answers_.template_variables.empty())) {
      throw UsageError("--raw uses no chat template, so it takes no --system or --chat-template options");
    }
    if (max_tokens_ >= 0) answers_.request.max_tokens = max_tokens_;
    if (template_file_) answers_.template_source = read_saved_text(*template_file_);
    for (const auto& [file, text] : {std::pair{schema_file_, &schema_}, {grammar_file_, &grammar_}}) {
      if (file) require(!(*text = read_saved_text(*file)).empty(), "{} is empty", *file);
    }
    const std::optional<std::string> prompt = read_prompt();
    if (!prompt && !answers_.audio.files.empty())
      throw UsageError("--audio needs a PROMPT, such as \"Transcribe this.\"");
    // Appending finds a bad path before the work is done, and spares an old file if the run fails.
    if (statistics_file_) write_statistics("", std::ios::app);

    const std::unique_ptr<Engine> engine = model_.load();
    if (!schema_.empty() || !grammar_.empty()) answers_.request.grammar = engine->grammars().get(schema_, grammar_);
    Responder responder(*engine, answers_);
    prompt ? answer_once(responder, *prompt) : chat(responder);
    if (statistics_file_) write_statistics(responder.statistics() + "\n", std::ios::trunc);
  }

 private:
  // Nothing means a chat. Beside PROMPT, standard input is read only on request: a script's may never end.
  std::optional<std::string> read_prompt() const {
    if (!file_ && (prompt_ || isatty(STDIN_FILENO) != 0 || ranks::job_reads_a_terminal())) return prompt_;
    std::string text = read_saved_text(file_.value_or("-"));
    // Blank lines at the end are an accident of saving, except in a raw prompt, which they may be meant to end.
    if (!answers_.raw) text.erase(text.find_last_not_of(" \t\n") + 1);
    if (prompt_) return text + "\n\n" + *prompt_;
    if (text.empty()) throw UsageError((file_.value_or("-") == "-" ? "standard input" : *file_) + " holds no prompt");
    return text;
  }

  void answer_once(Responder& responder, const std::string& prompt) const {
    if (!file_ && input_is_waiting())
      log(LogLevel::warn, "standard input is not read beside PROMPT; add -f - to read it");
    const ChatMessage message{"user", prompt, static_cast<int>(answers_.audio.files.size())};
    const Completion completion = responder.answer(responder.prompt({&message, 1})).completion;
    if (completion.reason == FinishReason::context_full) {
      log(LogLevel::warn, "the context is full at {} tokens, so the answer ends here; -c sets its size",
          responder.context());
    }
    if (log_enabled(LogLevel::warn)) show_speeds(completion);
  }

  void write_statistics(const std::string& text, std::ios::openmode mode) const {
    std::ofstream file(*statistics_file_, mode);
    require((file << text).flush().good(), "{}: cannot be written", *statistics_file_);
  }

  ModelChoice model_;
  Responder::Options answers_;
  std::optional<std::string> prompt_, file_, template_file_, statistics_file_, schema_file_, grammar_file_;
  std::string schema_, grammar_;
  int max_tokens_ = -1;
};

const Registration<Run> registration({
    .name = "run",
    .summary = "Answer a prompt, or chat",
    .example = "skerry run HuggingFaceTB/SmolLM2-135M-Instruct \"What is a skerry?\"\n"
               "skerry run model.gguf --system \"Answer in one line.\"\n"
               "git diff | skerry run model.gguf -f - \"Summarise this change.\"",
});

}  // namespace
}  // namespace skerry::cli
