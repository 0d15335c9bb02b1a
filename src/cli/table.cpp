#include "cli/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

namespace skerry::cli {

void Table::print() const {
  struct Column {
    size_t width = 0;
    bool numeric = true;
  };
  std::vector<Column> columns;
  for (const std::vector<std::string>& row : rows_) {
    columns.resize(std::max(columns.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      columns[i].width = std::max(columns[i].width, row[i].size());
      const bool is_text = !row[i].empty() && std::isdigit(static_cast<unsigned char>(row[i][0])) == 0;
      if (is_text && &row != &rows_.front()) columns[i].numeric = false;
    }
  }
  for (const std::vector<std::string>& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += fmt::format(fmt::runtime(columns[i].numeric ? "{:>{}}  " : "{:<{}}  "), row[i], columns[i].width);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

void add_json_flag(Options& options, bool& json) { options.add("--json", json, "Print JSON in place of a table"); }

void print_json(const nlohmann::ordered_json& value) {
  fmt::print("{}\n", value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
  std::fflush(stdout);
}

}  // namespace skerry::cli
