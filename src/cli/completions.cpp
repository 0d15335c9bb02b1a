// Each shell's script only hands the line back to the program, which answers from the commands' declarations.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <sstream>

#include "backends/devices.h"
#include "cli/command.h"
#include "cli/outline.h"
#include "files/hub.h"

namespace skerry::cli {
namespace {

using Words = std::vector<std::string>;

// Where the program offers nothing, the shell offers files. Bash ends a word at a colon, as in name:tag.
const std::map<std::string, std::string_view> kScripts{
    {"bash", R"(_skerry() {
  local line=${COMP_LINE:0:COMP_POINT} IFS=$'\n'
  local word=${line##* }
  COMPREPLY=($(skerry completions bash --line "$line" 2>/dev/null))
  COMPREPLY=("${COMPREPLY[@]#"${word%"$2"}"}")
}
complete -o default -F _skerry skerry
)"},
    {"zsh", R"zsh(_skerry() {
  local -a found=(${(f)"$(skerry completions zsh --line "${(j: :)words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
  compadd -a found || _files
}
compdef _skerry skerry
)zsh"},
    {"fish", R"(complete -c skerry -a '(skerry completions fish --line (commandline -cp | string collect) 2>/dev/null)'
)"}};

Words values_of(const OptionOutline& option) {
  Words values = option.choices;
  if (option.value_name.starts_with("MODEL") || option.value_name == "SOURCE") {
    for (const CachedModel& model : cached_models()) values.push_back(model.name);
  }
  if (option.value_name == "DEVICE") {
    values.emplace_back("auto");
    for (const DeviceInfo& device : list_devices()) values.push_back(device.name);
  }
  return values;
}

const OptionOutline* option_named(const CommandOutline& command, const std::string& word) {
  const auto found = std::ranges::find_if(command.options, [&](const OptionOutline& option) {
    return std::ranges::count(option.names, word) + std::ranges::count(option.names, '-' + word) > 0;
  });
  return found == command.options.end() ? nullptr : &*found;
}

// `before` are the command's arguments so far.
Words candidates(const CommandOutline& command, const Words& before, bool wants_option) {
  int positionals = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    const OptionOutline* option = option_named(command, before[i]);
    if (option == nullptr || option->is_positional) ++positionals;
    if (option != nullptr && option->takes_value && ++i == before.size()) return values_of(*option);
  }
  Words names;
  for (const OptionOutline& option : command.options) {
    if (wants_option) {
      names.insert(names.end(), option.names.begin(), option.names.end());
    } else if (option.is_positional && positionals-- == 0) {
      return values_of(option);
    }
  }
  return names;
}

Words complete(const std::string& line) {
  std::istringstream stream(line);
  Words words{std::istream_iterator<std::string>(stream), {}};
  if (words.size() < 2 || line.ends_with(' ')) words.resize(std::max<size_t>(words.size() + 1, 2));
  const std::string& last = words.back();
  Words found;
  for (const CommandOutline& command : outline_commands()) {
    if (words.size() == 2 && !command.name.empty()) {
      found.push_back(command.name);
    } else if (words.size() == 2 || command.name == words[1]) {
      const Words before(std::min(words.begin() + 2, words.end() - 1), words.end() - 1);
      found = candidates(command, before, last.starts_with('-'));
    }
  }
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(last); });
  return found;
}

class Completions final : public Command {
 public:
  void declare(Options& options) override {
    Words shells;
    for (const auto& [shell, script] : kScripts) shells.push_back(shell);
    options.add("SHELL", shell_, "The shell to print a script for").choices(shells).required();
    options.add("--line", line_, "Print the words that could end this command line, instead").value_name("TEXT");
  }

  void run() override {
    if (!line_) return fmt::print("{}", kScripts.at(shell_));
    for (const std::string& word : complete(*line_)) fmt::print("{}\n", word);
  }

 private:
  std::string shell_;
  std::optional<std::string> line_;
};

const Registration<Completions> registration({.name = "completions",
                                              .summary = "Print a script that lets a shell complete these commands",
                                              .example = "eval \"$(skerry completions bash)\"\n"
                                                         "skerry completions fish | source"});

}  // namespace
}  // namespace skerry::cli
