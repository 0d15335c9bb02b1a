// The frame of the program. A command is one file in this folder, which derives from Command and registers itself:
//
//   const Registration<Devices> registration({.name = "devices", .summary = "...", .example = "skerry devices"});
//
// A UsageError exits with 2 and any other exception with 1, each after one message.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace skerry::cli {

// For faults in the command line that declarations cannot express.
class UsageError : public Error {
 public:
  using Error::Error;
};

inline void require_usage(bool condition, const std::string& message) {
  if (!condition) throw UsageError(message);
}

// Constrains one declared option.
class Option {
 public:
  explicit Option(CLI::Option& option) : option_(&option) {}

  Option required() const;
  Option range(double lowest, double highest) const;
  Option choices(const std::vector<std::string>& allowed) const;
  Option value_name(const std::string& name) const;  // shown in the help, such as FILE

 private:
  CLI::Option* option_;
};

// Declares options. It keeps CLI11, which is slow to compile, out of the commands' files.
class Options {
 public:
  // A bool is a flag. Numbers in a vector are separated by commas; strings in one come from repeating the option.
  using Target =
      std::variant<bool*, int*, int64_t*, float*, std::string*, std::optional<int>*, std::optional<int64_t>*,
                   std::optional<float>*, std::optional<std::string>*, std::vector<int>*, std::vector<std::string>*>;

  explicit Options(CLI::App& app, const char* heading = "OPTIONS") : app_(&app), heading_(heading) {}

  // Declares options that the help lists apart, under this heading.
  Options under(const char* heading) const { return Options(*app_, heading); }

  // `names` is like "-n,--n-predict" or "-ub,--ubatch-size", or "MODEL" for a positional argument. The value that
  // `target` holds now is the default.
  template <class T>
  Option add(const std::string& names, T& target, const std::string& help) {
    return add_target(names, &target, help);
  }

 private:
  Option add_target(const std::string& spellings, Target target, const std::string& help);

  CLI::App* app_;
  const char* heading_;
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Options& options) = 0;
  virtual void run() = 0;
};

struct CommandInfo {
  const char* name;
  const char* summary;
  const char* example;  // whole command lines, one to a line
};

void register_command(const CommandInfo& info, std::unique_ptr<Command> command);

template <class T>
struct Registration {
  explicit Registration(const CommandInfo& info) { register_command(info, std::make_unique<T>()); }
};

// Runs the command that the arguments name, and gives the exit status.
int run_program(int argc, char** argv);

}  // namespace skerry::cli
