#include "cli/chat.h"

#include <fmt/format.h>

#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "base/settings.h"
#include "cli/line_editor.h"

namespace skerry::cli {
namespace {

constexpr std::string_view kHelp = R"(/help   Show this
/undo   Forget the last message and its answer
/clear  Start a new conversation
/exit   Leave, as does Ctrl-D

Ctrl-C stops an answer. Up and Ctrl-R recall earlier messages.
For several lines, paste them, press Alt-Enter, end a line with \, or put them between """ and """.)";

std::atomic<bool> interrupted;

// While it lives, Ctrl-C sets `interrupted` and does not end the program.
class InterruptHandler {
 public:
  InterruptHandler() {
    struct sigaction action = {};
    action.sa_handler = [](int) { interrupted = true; };
    // An answer that is being written must not fail. The line editor installs its own handler while it reads.
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &previous_);
  }
  ~InterruptHandler() { sigaction(SIGINT, &previous_, nullptr); }
  InterruptHandler(const InterruptHandler&) = delete;
  InterruptHandler& operator=(const InterruptHandler&) = delete;

 private:
  struct sigaction previous_ = {};
};

std::filesystem::path history_file() {
  return settings().home ? std::filesystem::path(settings().home.text) / ".local/state/skerry/history" : "";
}

void say(std::string_view note) { fmt::println(stderr, "{}", note); }

// One word after a slash. A message such as "/etc/hosts is empty" is not one.
bool is_command(std::string_view text) {
  return text.starts_with('/') && text.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string_view::npos;
}

class Chat {
 public:
  explicit Chat(Responder& responder) : responder_(responder) {}

  void run() {
    say("Type a message. /help lists the commands, and Ctrl-D leaves.");
    for (;;) {
      say("");
      const auto [kind, text] = editor_.read();
      if (kind == LineEditor::Input::ended) return say("");
      if (text == "/exit" || text == "/quit" || text == "/bye") return;
      if (kind == LineEditor::Input::interrupted) say("\nCtrl-D or /exit leaves.");
      if (!text.empty()) is_command(text) ? obey(text) : send(text);
    }
  }

 private:
  void obey(std::string_view command) {
    if (command == "/help" || command == "/?") return say(kHelp);
    if (command == "/clear") {
      turns_.clear();
      return say("Started a new conversation.");
    }
    if (command != "/undo") return say(fmt::format("There is no command {}. /help lists them.", command));
    if (turns_.empty()) return say("There is nothing to undo.");
    turns_.resize(turns_.size() - 2);
    say("Forgot the last message and its answer.");
  }

  // The conversation changes only once there is an answer.
  void send(const std::string& text) {
    interrupted = false;
    std::vector<ChatMessage> turns = turns_;
    turns.push_back({"user", text});
    std::vector<Token> prompt;
    try {
      prompt = responder_.prompt(turns);
    } catch (const Error& error) {
      return say(fmt::format("The message was not sent: {}", error.what()));
    }
    if (std::ssize(prompt) >= responder_.context()) {
      say(fmt::format(
          "The context is full: with this message the conversation has {} tokens, and the context holds {}.",
          prompt.size(), responder_.context()));
      return say(
          "Nothing is lost, and Up recalls the message. Shorten it, make room with /undo or /clear, or start with a "
          "larger -c.");
    }
    const Answer answer = responder_.answer(std::move(prompt), interrupted);
    const FinishReason reason = answer.completion.reason;
    if (reason == FinishReason::cancelled) say("[stopped]");
    if (reason == FinishReason::context_full) {
      say(fmt::format("The context is full at {} tokens, so the answer ends here. /undo or /clear makes room.",
                      responder_.context()));
    }
    show_speeds(answer.completion);
    if (!responder_.has_template() || (reason == FinishReason::cancelled && answer.text.empty())) return;
    turns.push_back({"assistant", answer.text});
    turns_ = std::move(turns);
  }

  Responder& responder_;
  InterruptHandler handler_;
  LineEditor editor_{history_file()};
  std::vector<ChatMessage> turns_;
};

}  // namespace

void chat(Responder& responder) {
  // A template that rejects every conversation, such as for its system message, should say so before anything is typed.
  responder.prompt({{{"user", "Hello"}}});
  Chat(responder).run();
}

}  // namespace skerry::cli
