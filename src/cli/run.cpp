#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <limits>

#include "api/loading.h"
#include "base/log.h"
#include "cli/chat.h"
#include "cli/command.h"
#include "cli/model_options.h"
#include "cli/responder.h"
#include "cli/text_file.h"
#include "files/file_checks.h"
#include "models/model.h"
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
    options.add("--system,-sys,--system-prompt", answers_.system, "The system message");
    options.add("-sysf,--system-prompt-file", system_file_, "The same, from a file").value_name("FILE");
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
    settle_answers();
    const std::optional<std::string> prompt = read_prompt();
    require_usage(prompt || answers_.audio.files.empty(), R"(--audio needs a PROMPT, such as "Transcribe this.")");
    // Appending finds a bad path before the work is done, and spares an old file if the run fails.
    if (statistics_file_) write_statistics("", std::ios::app);

    answers_.audio.set_aside(model_);
    const bool constrained = schema_ || grammar_;
    const std::unique_ptr<Engine> engine = load_engine(model_.model, model_.load_options(), constrained);
    require(!engine->spec().bidirectional, "{} is an encoder, which writes no text; `skerry embed` runs it",
            model_.model);
    if (constrained) {
      answers_.request.grammar = engine->grammars().get(schema_.value_or(""), grammar_.value_or(""));
    }
    Responder responder(*engine, answers_);
    prompt ? answer_once(responder, *prompt) : chat(responder);
    if (statistics_file_) write_statistics(responder.statistics() + "\n", std::ios::trunc);
  }

 private:
  // Before the model loads, which may take minutes.
  void settle_answers() {
    read_option_file("--system-prompt", system_file_, answers_.system);
    read_option_file("--chat-template", template_file_, answers_.template_source);
    read_option_file("--json-schema", schema_file_, schema_);
    read_option_file("--grammar", grammar_file_, grammar_);
    const std::string& variables = answers_.template_variables;
    require_usage(!answers_.raw || (!answers_.system && !template_file_ && variables.empty()),
                  "--raw uses no chat template, so it takes no --system or --chat-template options");
    require_usage(!schema_ || !grammar_, "give a schema or a grammar, not both");
    require_usage(grammar_ != "", "--grammar is empty");
    if (schema_file_) naming_file(*schema_file_, [&] { return Json::parse(*schema_); });
    require_usage(!schema_ || Json::try_parse(*schema_),
                  "--json-schema: expected JSON; --json-schema-file takes a path");
    if (!variables.empty()) template_variables(variables);
    if (max_tokens_ >= 0) answers_.request.max_tokens = max_tokens_;
  }

  // Nothing means a chat. Beside PROMPT, standard input is read only on request: a script's may never end.
  std::optional<std::string> read_prompt() const {
    if (!file_ && (prompt_ || isatty(STDIN_FILENO) != 0 || ranks::job_reads_a_terminal())) return prompt_;
    std::string text = read_saved_text(file_.value_or("-"));
    // Blank lines at the end are an accident of saving, except in a raw prompt, which they may be meant to end.
    if (!answers_.raw) text.erase(text.find_last_not_of(" \t\n") + 1);
    if (prompt_) return text + "\n\n" + *prompt_;
    require_usage(!text.empty(), shown_path(file_.value_or("-")) + " holds no prompt");
    return text;
  }

  void answer_once(Responder& responder, const std::string& prompt) const {
    if (!file_ && input_is_waiting())
      log(LogLevel::warn, "standard input is not read beside PROMPT; add -f - to read it");
    const ChatMessage message{"user", prompt, static_cast<int>(answers_.audio.files.size())};
    std::vector<Token> tokens = responder.prompt({&message, 1});
    require(std::ssize(tokens) <= responder.context(),
            "the prompt has {} tokens, but the context holds only {}; shorten it, or give a larger -c", tokens.size(),
            responder.context());
    const Completion completion = responder.answer(std::move(tokens)).completion;
    if (completion.reason == FinishReason::context_full) {
      log(LogLevel::warn, "the context is full at {} tokens, so the answer ends here; -c sets its size",
          responder.context());
    }
    if (log_enabled(LogLevel::warn)) show_speeds(completion);
  }

  void write_statistics(const std::string& text, std::ios::openmode mode) const {
    std::ofstream file(*statistics_file_, mode);
    if (!(file << text).flush()) fail("{}: cannot be written: {}", *statistics_file_, std::strerror(errno));
  }

  ModelChoice model_;
  Responder::Options answers_;
  std::optional<std::string> prompt_, file_, system_file_, template_file_, statistics_file_;
  std::optional<std::string> schema_, schema_file_, grammar_, grammar_file_;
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
