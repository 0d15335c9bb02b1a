#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "text/jinja/value.h"

namespace skerry::jinja {

// The `loop` variable. As in Jinja2, it reads ahead only when asked about what is to come, so a loop's filter sees what
// the body has done so far.
class Loop : public Object, public std::enable_shared_from_this<Loop> {
 public:
  // These refer to the interpreter's stack.
  struct Hooks {
    std::function<bool(const Value& item)> filter;
    std::function<Value(const Value& items)> recurse;
  } hooks;

  Loop(const Value& items, int level);

  // Moves to the next item; false at the end.
  bool advance();
  const Value& current() const { return current_; }
  // Drops the hooks and the items. A template may keep the loop, and those could lead back to it or to earlier loops.
  void end() noexcept;

  std::string_view type_name() const override { return "loop"; }
  Value attribute(const Value& name) override;
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  bool read_ahead();
  const Value* next();
  int64_t count();
  static Value cycle(const Value& self, const Arguments& arguments);
  static Value changed(const Value& self, const Arguments& arguments);

  Value items_;
  Iterator source_;
  int level_;
  int64_t index_ = -1;
  Value previous_, current_;
  std::vector<Value> ahead_;
  size_t next_ahead_ = 0;
  Reservation reservation_;
  std::optional<Text> last_changed_;
};

}  // namespace skerry::jinja
