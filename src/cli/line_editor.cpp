#include "cli/line_editor.h"

#include <fmt/format.h>
#include <histedit.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "text/tokenizer/utf8.h"

namespace skerry::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kHistoryEntries = 1000;
constexpr std::string_view kFence = R"(""")";

// A terminal in this mode brackets pasted text, so that its line ends are not taken for Enter.
constexpr const char* kPasteModeOn = "\x1b[?2004h";
constexpr const char* kPasteModeOff = "\x1b[?2004l";
constexpr const wchar_t* kPasteBegin = L"\x1b[200~";
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

unsigned char insert_pasted(EditLine* editor, wint_t /*key*/) {
  std::wstring pasted;
  wchar_t previous = 0;
  for (wchar_t next = 0; !pasted.ends_with(kPasteEnd) && el_wgetc(editor, &next) == 1; previous = next) {
    if (previous != L'\r' || next != L'\n') pasted += next == L'\r' ? L'\n' : next;
  }
  if (pasted.ends_with(kPasteEnd)) pasted.resize(pasted.size() - kPasteEnd.size());
  el_winsertstr(editor, pasted.c_str());
  return CC_REFRESH;
}

unsigned char insert_line_end(EditLine* editor, wint_t /*key*/) {
  el_winsertstr(editor, L"\n");
  return CC_REFRESH;
}

// The packaged ncurses looks for descriptions only where it was built, and names their folders unlike Linux's. It also
// takes one as text.
void pass_on_terminal_description() {
  const char* terminal = std::getenv("TERM");
  if (terminal == nullptr || *terminal == '\0') return;
  for (const char* folder : {"/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo"}) {
    std::ifstream file(fs::path(folder) / std::string(1, *terminal) / terminal, std::ios::binary);
    std::string text = "hex:";
    for (char byte = 0; file.get(byte);) text += fmt::format("{:02X}", static_cast<uint8_t>(byte));
    if (file.is_open()) setenv("TERMINFO", text.c_str(), 0);
  }
}

// libedit misses a signal unless it is waiting for a key. It undoes this with its own modes, once it has a line.
void make_ctrl_c_a_key() {
  termios modes{};
  if (tcgetattr(STDIN_FILENO, &modes) != 0 || (modes.c_lflag & ICANON) != 0) return;
  modes.c_cc[VINTR] = _POSIX_VDISABLE;
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

// What is typed is UTF-8 even where no locale says so, as in most containers.
void use_utf8_locale() {
  std::setlocale(LC_CTYPE, "");
  if (MB_CUR_MAX == 1) std::setlocale(LC_CTYPE, "C.UTF-8");
}

}  // namespace

class LineEditor::State {
 public:
  explicit State(fs::path history_file) : history_file_(std::move(history_file)) {
    require(editor_ && history_, "cannot start the line editor");
    EditLine* editor = editor_.get();
    el_set(editor, EL_CLIENTDATA, this);
    el_set(editor, EL_PROMPT, prompt);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_SIGNAL, 1);
    // Line ends must arrive as they were sent, or a pasted CRLF would count twice.
    el_set(editor, EL_SETTY, "-d", "-icrnl", "-inlcr", nullptr);
    el_wset(editor, EL_ADDFN, L"discard-line", L"Give up the line", discard_line);
    el_set(editor, EL_HIST, ::history, history_.get());
    el_wset(editor, EL_ADDFN, L"insert-pasted", L"Insert pasted text", insert_pasted);
    el_wset(editor, EL_ADDFN, L"insert-line-end", L"Start a new line", insert_line_end);
    for (const auto& [key, function] : {std::pair{kPasteBegin, L"insert-pasted"},
                                        {L"\x1b\r", L"insert-line-end"},
                                        {L"\x1b\n", L"insert-line-end"},
                                        {L"\x1b[3~", L"ed-delete-next-char"},
                                        {L"\x1b[1;5C", L"em-next-word"},
                                        {L"\x1b[1;5D", L"ed-prev-word"},
                                        {L"^C", L"discard-line"},
                                        {L"^I", L"ed-insert"},
                                        {L"^R", L"em-inc-search-prev"},
                                        {L"^W", L"ed-delete-prev-word"}}) {
      el_wset(editor, EL_BIND, key, function, nullptr);
    }
    el_source(editor, nullptr);
    history(H_SETSIZE, kHistoryEntries);
    history(H_SETUNIQUE, 1);
    history(H_LOAD, history_file_.c_str());
  }

  Input read_message() {
    Input input = read_line("> ");
    std::string& text = input.text;
    // In text that already has several lines, such as pasted code, quotes and backslashes mean nothing.
    if (text.find('\n') == std::string::npos) read_further_lines(input);
    if (input.kind != Input::message) return {input.kind, {}};
    text.erase(0, text.find_first_not_of('\n'));
    text.erase(text.find_last_not_of(" \t\n") + 1);
    if (!text.empty()) remember(text);
    return input;
  }

 private:
  void read_further_lines(Input& input) {
    std::string& text = input.text;
    const bool fenced = text.starts_with(kFence);
    if (fenced) text.erase(0, kFence.size());
    while (input.kind == Input::message && (fenced ? !text.ends_with(kFence) : text.ends_with('\\'))) {
      if (!fenced) text.pop_back();
      const Input more = read_line(". ");
      input.kind = more.kind;
      text += '\n' + more.text;
    }
    if (fenced && input.kind == Input::message) text.resize(text.size() - kFence.size());
  }

  static State& of(EditLine* editor) {
    void* state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  static const char* prompt(EditLine* editor) { return of(editor).prompt_; }

  static unsigned char discard_line(EditLine* editor, wint_t /*key*/) {
    of(editor).discarded_ = true;
    return CC_EOF;
  }

  template <class... Arguments>
  int history(int operation, Arguments... arguments) {
    HistEvent event;
    return ::history(history_.get(), &event, operation, arguments...);
  }

  Input read_line(const char* prompt) {
    prompt_ = prompt;
    // Before the prompt shows, so that nothing typed in answer to it meets the terminal's own line editing.
    el_set(editor_.get(), EL_PREP_TERM, 1);
    make_ctrl_c_a_key();
    // Behind mpirun's pipe, libedit neither shows the prompt nor reads keys.
    std::fputs(isatty(STDIN_FILENO) != 0 ? kPasteModeOn : prompt, stderr);
    int count = 0;
    const wchar_t* line = el_wgets(editor_.get(), &count);
    const bool interrupted = std::exchange(discarded_, false) || (count < 0 && errno == EINTR);
    std::fputs(kPasteModeOff, stderr);
    if (line == nullptr) return {interrupted ? Input::interrupted : Input::ended, {}};
    std::string text;
    for (const wchar_t character : std::wstring_view(line, count)) append_utf8(character, text);
    if (text.ends_with('\n')) text.pop_back();
    return {Input::message, text};
  }

  // Reading the file again first keeps what other chats have added meanwhile.
  void remember(const std::string& text) {
    if (!history_file_.empty()) {
      history(H_CLEAR);
      history(H_LOAD, history_file_.c_str());
    }
    history(H_ENTER, text.c_str());
    if (history_file_.empty() || save_history()) return;
    log(LogLevel::warn, "history is not kept: cannot write {}", history_file_.string());
    history_file_.clear();
  }

  // The new file is private from its creation, and replaces the old one whole.
  bool save_history() {
    std::error_code error;
    fs::create_directories(history_file_.parent_path(), error);
    std::string fresh = history_file_.string() + ".XXXXXX";
    const int descriptor = mkstemp(fresh.data());
    if (descriptor < 0) return false;
    close(descriptor);
    const bool saved = history(H_SAVE, fresh.c_str()) >= 0 && std::rename(fresh.c_str(), history_file_.c_str()) == 0;
    if (!saved) fs::remove(fresh, error);
    return saved;
  }

  fs::path history_file_;
  const char* prompt_ = "";
  bool discarded_ = false;
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{el_init("skerry", stdin, stderr, stderr), el_end};
};

LineEditor::LineEditor(fs::path history_file) {
  use_utf8_locale();
  pass_on_terminal_description();
  state_ = std::make_unique<State>(std::move(history_file));
}

LineEditor::~LineEditor() = default;

LineEditor::Input LineEditor::read() { return state_->read_message(); }

}  // namespace skerry::cli
