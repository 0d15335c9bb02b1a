#include "text/jinja/value.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/operators.h"

namespace skerry::jinja {
namespace {

constexpr size_t kMostEntriesToScan = 16;

// Equal values have equal hashes: 1, 1.0 and true among them.
size_t hash(const Value& key) {
  spend_steps(1);
  if (key.is_number()) return std::hash<double>()(key.real());
  if (key.is(Kind::string)) {
    spend_bytes(key.view().size());
    return std::hash<std::string_view>()(key.view());
  }
  size_t result = 0;
  if (key.is(Kind::list)) {
    for (int64_t i = 0; i < key.list().size(); ++i) result = result * 31 + hash(key.list()[i]);
  }
  return result;
}

}  // namespace

Value::Value(Text text) : kind_(Kind::string), heap_(std::make_shared<String>(std::move(text))) { spend_steps(2); }
Value::Value(List list) : kind_(Kind::list), heap_(std::make_shared<List>(std::move(list))) { spend_steps(2); }
Value::Value(Dict dict) : kind_(Kind::dict), heap_(std::make_shared<Dict>(std::move(dict))) { spend_steps(2); }

Value Value::missing(const Value& name) {
  Value result;
  if (name.is(Kind::string)) result.heap_ = name.heap_;
  return result;
}

Value Value::markup(Text text) {
  Value result(std::move(text));
  result.integer_ = 1;
  return result;
}

bool Value::is_hashable() const {
  return !is(Kind::dict) && !(is(Kind::list) && list().flavor() == List::Flavor::list);
}

bool Value::is_same(const Value& other) const {
  return kind_ == other.kind_ && heap_ == other.heap_ && (!is_number() || real() == other.real());
}

bool Value::truthy() const {
  if (is_number()) return real() != 0;
  if (is(Kind::string)) return !text().empty();
  if (is(Kind::list)) return list().size() != 0;
  if (is(Kind::dict)) return !dict().entries().empty();
  return is(Kind::object);
}

std::string_view Value::type_name() const {
  constexpr std::string_view kKinds[] = {"undefined", "none", "bool", "int", "float", "str", "list", "dict"};
  constexpr std::string_view kFlavors[] = {"list", "tuple", "range", "dict_keys", "dict_values", "dict_items"};
  if (is(Kind::object)) return object().type_name();
  return is(Kind::list) ? kFlavors[static_cast<int>(list().flavor())] : kKinds[static_cast<int>(kind_)];
}

int Value::depth() const {
  if (is(Kind::list)) return list().depth();
  if (is(Kind::dict)) return dict().depth();
  return is(Kind::object) ? object().depth() : 0;
}

int64_t Value::integer() const {
  if (!is_whole()) reject("a whole number");
  return integer_;
}

double Value::real() const {
  if (!is_number()) reject("a number");
  return is(Kind::real) ? real_ : static_cast<double>(integer_);
}

const String& Value::string() const {
  if (!is(Kind::string)) reject("a string");
  return *static_cast<const String*>(heap_.get());
}

const Text& Value::text() const { return string().text(); }

const List& Value::list() const {
  if (!is(Kind::list)) reject("a list");
  return *static_cast<const List*>(heap_.get());
}

const Dict& Value::dict() const {
  if (!is(Kind::dict)) reject("a mapping");
  return *static_cast<const Dict*>(heap_.get());
}

Object& Value::object() const {
  if (!is(Kind::object)) reject("a function");
  return *static_cast<Object*>(heap_.get());
}

void Value::require_defined() const {
  if (!is(Kind::undefined)) return;
  if (!heap_) fail("a value is undefined");
  fail("'{:.100}' is undefined", static_cast<const String*>(heap_.get())->text().view());
}

void Value::reject(std::string_view expected) const {
  require_defined();
  fail("expected {}, got a value of type {}", expected, type_name());
}

int depth_holding(int depth, const Value& item) {
  require(item.depth() < kMaxValueDepth, "values nest past the limit of {} levels", kMaxValueDepth);
  return std::max(depth, item.depth() + 1);
}

const std::vector<uint32_t>& String::offsets() const {
  std::call_once(indexed_, [this] {
    const std::string_view bytes = text_.view();
    if (std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; })) {
      spend_bytes(4 * bytes.size());
      return;
    }
    reservation_.grow(bytes.size() * sizeof(uint32_t));
    std::vector<uint32_t> found;
    text_.for_each_character([&](const Character& c) { found.push_back(c.bytes.data() - bytes.data()); });
    found.push_back(bytes.size());
    offsets_ = std::move(found);
  });
  return offsets_;
}

int64_t String::length() const { return index_at(text_.size()); }

size_t String::offset(int64_t index) const { return offsets().empty() ? index : offsets_[index]; }

int64_t String::index_at(size_t offset) const {
  if (offsets().empty()) return static_cast<int64_t>(offset);
  return std::ranges::lower_bound(offsets_, offset) - offsets_.begin();
}

List::List(Flavor flavor, std::initializer_list<Value> items) : flavor_(flavor) {
  for (const Value& item : items) push(item);
}

List List::range(int64_t start, int64_t stop, int64_t step) {
  require(step != 0, "the step of a range must not be 0");
  const __int128_t distance = static_cast<__int128_t>(stop) - start;
  const __int128_t count = std::max<__int128_t>(0, (distance + step + (step > 0 ? -1 : 1)) / step);
  require(count <= kMaxRange, "a range is longer than the limit of {} items", kMaxRange);
  List result(Flavor::range, {start, stop, step});
  result.size_ = static_cast<int64_t>(count);
  return result;
}

void List::push(Value item) {
  depth_ = depth_holding(depth_, item);
  reservation_.grow(2 * sizeof(Value));
  items_.push_back(std::move(item));
  ++size_;
}

Value List::operator[](int64_t index) const {
  if (flavor_ != Flavor::range) return items_[index];
  return static_cast<int64_t>(items_[0].integer() + static_cast<__int128_t>(index) * items_[2].integer());
}

void Dict::set(const Value& key, Value value) {
  depth_ = depth_holding(depth_holding(depth_, key), value);
  if (const Value* existing = find(key)) {
    *const_cast<Value*>(existing) = std::move(value);
    return;
  }
  reservation_.grow(2 * sizeof(Entry));
  entries_.push_back({key, std::move(value)});
  if (entries_.size() <= kMostEntriesToScan) return;
  for (size_t i = by_hash_.size(); i < entries_.size(); ++i) by_hash_.emplace(hash(entries_[i].key), i);
}

const Value* Dict::find(const Value& key) const {
  if (!key.is_hashable()) key.reject("a string, number or tuple as a key");
  if (by_hash_.empty()) {
    for (const Entry& entry : entries_) {
      if (equal(entry.key, key)) return &entry.value;
    }
    return nullptr;
  }
  for (auto [match, end] = by_hash_.equal_range(hash(key)); match != end; ++match) {
    if (equal(entries_[match->second].key, key)) return &entries_[match->second].value;
  }
  return nullptr;
}

void Dict::clear() {
  entries_.clear();
  by_hash_.clear();
  reservation_ = Reservation();
}

Value Object::call(const Arguments&) { fail("a value of type {} cannot be called", type_name()); }

}  // namespace skerry::jinja
