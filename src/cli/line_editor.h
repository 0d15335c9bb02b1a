#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace skerry::cli {

// Reads messages from the terminal, with editing and history. It draws on standard error.
//
// Pasted text is one message however many lines it has. By hand, a new line is Alt-Enter, a backslash at the end of a
// line, or any line between """ and """.
class LineEditor {
 public:
  struct Input {
    enum Kind { message, interrupted, ended } kind;
    std::string text;
  };

  // History is kept between runs in this file, which only the user can read; not at all if the path is empty.
  explicit LineEditor(std::filesystem::path history_file);
  ~LineEditor();

  // Ctrl-C gives `interrupted`, as does a SIGINT that has a handler. Ctrl-D gives `ended`.
  Input read();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace skerry::cli
