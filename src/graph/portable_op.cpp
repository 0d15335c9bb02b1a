#include "graph/portable_op.h"

#include <array>
#include <cctype>
#include <string>

namespace skerry {
namespace {

std::string snake_case(std::string_view camel_case) {
  std::string name;
  for (const char c : camel_case) {
    if (std::isupper(c) != 0 && !name.empty()) name += '_';
    name += static_cast<char>(std::tolower(c));
  }
  return name;
}

}  // namespace

#define SKERRY_NAME(Op) snake_case(#Op),

std::string_view op_name(const MapOp& op) {
  static const std::array names{SKERRY_MAP_OPS(SKERRY_NAME)};
  return names[op.index()];
}

std::string_view op_name(const MoveOp& op) {
  static const std::array names{SKERRY_MOVE_OPS(SKERRY_NAME)};
  return names[op.index()];
}

std::string_view op_name(const ScanOp& op) {
  static const std::array names{SKERRY_SCAN_OPS(SKERRY_NAME)};
  return names[op.index()];
}

std::string_view op_name(const IndexOp& op) {
  static const std::array names{SKERRY_INDEX_OPS(SKERRY_NAME)};
  return names[op.index()];
}

std::string_view op_name(const RowOp& op) {
  static const std::array names{SKERRY_ROW_OPS(SKERRY_NAME)};
  return names[op.index()];
}

}  // namespace skerry
