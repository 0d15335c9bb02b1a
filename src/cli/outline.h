// What the commands declare, as plain data.
#pragma once

#include <string>
#include <vector>

namespace skerry::cli {

struct OptionOutline {
  std::vector<std::string> names;  // with their dashes; none for a positional argument
  bool takes_value;
  std::string value_name;  // a positional argument's own name
  std::vector<std::string> choices;
};

struct CommandOutline {
  std::string name;
  std::vector<OptionOutline> options;
};

// The first is the program's own, and has no name.
std::vector<CommandOutline> outline_commands();

}  // namespace skerry::cli
