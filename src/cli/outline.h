// What the commands declare, as plain data.
#pragma once

#include <string>
#include <vector>

namespace skerry::cli {

struct OptionOutline {
  std::vector<std::string> names;  // with their dashes. A positional argument may have none
  bool is_positional, takes_value;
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
