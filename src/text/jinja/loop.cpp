#include "text/jinja/loop.h"

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace skerry::jinja {

Loop::Loop(const Value& items, int level) : items_(items), source_(iterate(items)), level_(level) { holds(items); }

bool Loop::read_ahead() {
  if (!source_) return false;
  while (auto item = source_()) {
    if (hooks.filter && !hooks.filter(*item)) continue;
    if (next_ahead_ == ahead_.size()) {
      ahead_.clear();
      next_ahead_ = 0;
      reservation_ = Reservation();
    }
    reservation_.grow(2 * sizeof(Value));
    ahead_.push_back(*std::move(item));
    return true;
  }
  return false;
}

const Value* Loop::next() { return next_ahead_ < ahead_.size() || read_ahead() ? &ahead_[next_ahead_] : nullptr; }

bool Loop::advance() {
  if (next() == nullptr) return false;
  previous_ = std::exchange(current_, std::move(ahead_[next_ahead_++]));
  ++index_;
  return true;
}

void Loop::end() noexcept {
  hooks = {};
  source_ = nullptr;
  previous_ = current_ = Value();
  ahead_.clear();
  next_ahead_ = 0;
}

int64_t Loop::count() {
  if (!hooks.filter && has_length(items_)) return length(items_);
  while (read_ahead()) continue;
  return index_ + 1 + static_cast<int64_t>(ahead_.size() - next_ahead_);
}

Value Loop::attribute(const Value& name) {
  const std::string_view wanted = name.view();
  if (wanted == "index0") return index_;
  if (wanted == "index") return index_ + 1;
  if (wanted == "first") return index_ == 0;
  if (wanted == "last") return next() == nullptr;
  if (wanted == "length") return count();
  if (wanted == "revindex") return count() - index_;
  if (wanted == "revindex0") return count() - index_ - 1;
  if (wanted == "depth") return level_ + 1;
  if (wanted == "depth0") return level_;
  if (wanted == "previtem" && index_ > 0) return previous_;
  if (wanted == "nextitem" && next() != nullptr) return *next();
  if (wanted == "cycle") return bind_function(cycle, shared_from_this());
  if (wanted == "changed") return bind_function(changed, shared_from_this());
  return Value::missing(name);
}

Value Loop::call(const Arguments& arguments) {
  require(hooks.recurse != nullptr, "only a running loop that is marked recursive can be called");
  return hooks.recurse(arguments.only("iterable"));
}

Value Loop::cycle(const Value& self, const Arguments& arguments) {
  require(!arguments.positional.empty(), "loop.cycle needs at least one item");
  return arguments.positional[static_cast<Loop&>(self.object()).index_ % arguments.positional.size()];
}

// Keeps the values' spelling, since the values themselves could include this loop and so never be freed.
Value Loop::changed(const Value& self, const Arguments& arguments) {
  auto& last = static_cast<Loop&>(self.object()).last_changed_;
  const std::optional<Text> before = std::exchange(last, repr(arguments.bundle()));
  return !before || before->view() != last->view();
}

}  // namespace skerry::jinja
