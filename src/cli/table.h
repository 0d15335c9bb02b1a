#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "cli/command.h"
#include "text/byte_count.h"  // for cells

namespace skerry::cli {

// Aligned columns on standard output. A column whose cells all start with a digit is aligned to the right.
class Table {
 public:
  explicit Table(std::vector<std::string> headings) { rows_.push_back(std::move(headings)); }
  void add(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  void print() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

void add_json_flag(Options& options, bool& json);

// One line on standard output. Bytes that are not UTF-8 become U+FFFD.
void print_json(const nlohmann::ordered_json& value);

}  // namespace skerry::cli
