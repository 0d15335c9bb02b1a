// The functions that every template can call by name.
#include <ctime>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace skerry::jinja {
namespace {

constexpr size_t kMaxTimeBytes = 4096;

Dict make_dict(const Arguments& arguments) {
  require(arguments.positional.size() <= 1, "expected at most 1 argument without a name");
  Dict result;
  for (const Value& source : arguments.positional) {
    const Iterator next = iterate(source.is(Kind::dict) ? view_of(source.dict(), List::Flavor::dict_items) : source);
    while (const auto item = next()) {
      const List pair = collect(*item);
      require(pair.size() == 2, "expected a key and a value, got {} items", pair.size());
      result.set(pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : arguments.named.entries()) result.set(key, value);
  return result;
}

Value dict(const Value&, const Arguments& arguments) { return make_dict(arguments); }

Value range(const Value&, const Arguments& arguments) {
  if (arguments.positional.size() == 1) return List::range(0, arguments.only("stop").integer(), 1);
  const auto [start, stop, step] = arguments.bind({{"start"}, {"stop"}, {"step", 1}});
  return List::range(start.integer(), stop.integer(), step.integer());
}

Value raise_exception(const Value&, const Arguments& arguments) {
  fail("{:.2000}", to_text(arguments.only("message")).view());
}

Value strftime_now(const Value&, const Arguments& arguments) {
  const Value format = arguments.only("format");
  spend_steps(100 + format.view().size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // strftime returns 0 both for an empty result and for one that does not fit; the space tells them apart.
  const std::string pattern = " " + std::string(format.view());
  std::string result(kMaxTimeBytes, '\0');
  result.resize(std::strftime(result.data(), result.size(), pattern.c_str(), &local));
  require(!result.empty(), "a formatted time is longer than the limit of {} bytes", kMaxTimeBytes);
  return Text(std::string_view(result).substr(1), format.text().origin());
}

class NamespaceMaker : public Object {
 public:
  explicit NamespaceMaker(Namespaces& namespaces) : namespaces_(namespaces) {}
  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return namespaces_.create(make_dict(arguments)); }

 private:
  Namespaces& namespaces_;
};

// Gives nothing when first called, and its separator from then on.
class Joiner : public Object {
 public:
  explicit Joiner(const Arguments& arguments) : separator_(arguments.only("sep", ", ")) { holds(separator_); }
  std::string_view type_name() const override { return "joiner"; }
  bool callable() const override { return true; }
  Value call(const Arguments&) override { return std::exchange(used_, true) ? separator_ : ""; }

 private:
  Value separator_;
  bool used_ = false;
};

class Cycler : public Object, public std::enable_shared_from_this<Cycler> {
 public:
  explicit Cycler(const Arguments& arguments) : items_(arguments.bundle()) {
    require(items_.truthy(), "cycler needs at least one item");
    holds(items_);
  }
  std::string_view type_name() const override { return "cycler"; }

  Value attribute(const Value& name) override {
    if (name.view() == "current") return current();
    if (name.view() == "next") return bind_function(without_arguments<next>, shared_from_this());
    if (name.view() == "reset") return bind_function(without_arguments<reset>, shared_from_this());
    return Value::missing(name);
  }

 private:
  Value current() const { return items_.list()[position_ % items_.list().size()]; }

  static Value next(const Value& self) {
    auto& cycler = static_cast<Cycler&>(self.object());
    Value item = cycler.current();
    ++cycler.position_;
    return item;
  }

  static Value reset(const Value& self) {
    static_cast<Cycler&>(self.object()).position_ = 0;
    return nullptr;
  }

  Value items_;
  int64_t position_ = 0;
};

template <class T>
Value construct(const Value&, const Arguments& arguments) {
  return std::make_shared<T>(arguments);
}

}  // namespace

Value Namespace::attribute(const Value& name) {
  const Value* found = attributes.find(name);
  return found != nullptr ? *found : Value::missing(name);
}

Namespaces::~Namespaces() {
  for (const auto& space : all_) space->attributes.clear();
}

Value Namespaces::create(Dict attributes) {
  all_.push_back(std::make_shared<Namespace>());
  all_.back()->attributes = std::move(attributes);
  return all_.back();
}

Dict global_functions(Namespaces& namespaces) {
  const std::pair<const char*, Builtin> functions[] = {
      {"cycler", construct<Cycler>},        {"dict", dict},   {"joiner", construct<Joiner>},
      {"raise_exception", raise_exception}, {"range", range}, {"strftime_now", strftime_now},
  };
  Dict globals;
  for (const auto& [name, function] : functions) globals.set(name, bind_function(function, {}));
  globals.set("namespace", std::make_shared<NamespaceMaker>(namespaces));
  return globals;
}

}  // namespace skerry::jinja
