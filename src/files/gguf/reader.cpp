#include "files/gguf/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "base/math.h"
#include "files/file_checks.h"
#include "files/gguf/encoding.h"

namespace skerry::gguf {
namespace {

constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxStrings = 1 << 23;  // in all arrays together; each costs four times more in memory than on disk

// Reads a header front to back. Nothing is allocated for a count until the file is known to have room for it.
class Cursor {
 public:
  explicit Cursor(std::string_view content) : content_(content) {}

  uint64_t position() const { return position_; }
  void enter(std::string section) { section_ = std::move(section); }

  void require_room(uint64_t count, uint64_t bytes_each) const {
    if (count > (kMaxHeaderBytes - position_) / bytes_each) {
      fail("{} declares a length or count of {}, past the header's limit of {} MiB", section_, count,
           kMaxHeaderBytes >> 20);
    }
    if (const uint64_t end = position_ + count * bytes_each; end > content_.size()) {
      fail("the file is cut short in {}: {} or more bytes are missing (it has {})", section_, end - content_.size(),
           content_.size());
    }
  }

  std::string_view take(uint64_t count, uint64_t bytes_each = 1) {
    require_room(count, bytes_each);
    const std::string_view bytes = content_.substr(position_, count * bytes_each);
    position_ += bytes.size();
    return bytes;
  }

  template <class T>
  T read() {
    if constexpr (std::is_same_v<T, std::string>) {
      return std::string(take(read<uint64_t>()));
    } else if constexpr (std::is_same_v<T, bool>) {
      return read<uint8_t>() != 0;
    } else {
      T value{};
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
      return value;
    }
  }

  template <class T>
  std::vector<T> read_array() {
    constexpr bool kStrings = std::is_same_v<T, std::string>;
    const auto count = read<uint64_t>();
    require_room(count, kStrings ? sizeof(uint64_t) : sizeof(T));
    if (kStrings) strings_ += count;
    require(strings_ <= kMaxStrings, "{} takes the header past its limit of {} strings", section_, kMaxStrings);
    std::vector<T> values(count);
    for (auto&& value : values) value = read<T>();
    return values;
  }

  Metadata::Value read_value() {
    auto id = read<uint32_t>();
    const bool is_array = id == kArrayId;
    if (is_array) id = read<uint32_t>();
    switch (id) {
#define SKERRY_CASE(id, T) \
  case id:                 \
    return is_array ? Metadata::Value(read_array<T>()) : Metadata::Value(read<T>());
      SKERRY_GGUF_VALUES(SKERRY_CASE)
#undef SKERRY_CASE
      case kArrayId:
        fail("{} is an array of arrays, which is not supported", section_);
      default:
        fail("{} has the unknown value type {}", section_, id);
    }
  }

 private:
  std::string_view content_;
  std::string section_ = "the header";
  uint64_t position_ = 0, strings_ = 0;
};

void read_signature(std::string_view content, Cursor& cursor) {
  if (!content.starts_with(kMagic)) {
    refuse_lookalike(content);
    require(content.size() < 10 || content.substr(8, 2) != "{\"",
            "this is one safetensors file; give the folder that holds it and its config.json");
    require(kMagic.starts_with(content), "this is not a GGUF file: it starts with {}", in_quotes(content.substr(0, 4)));
  }
  cursor.take(kMagic.size());
  const auto version = cursor.read<uint32_t>();
  require(version == 0 || version % 65536 != 0, "this is a big-endian GGUF file; only little-endian is supported");
  require(version == 2 || version == 3, "GGUF version {} is not supported, only 2 and 3", version);
}

Type tensor_type(std::string_view tensor, uint32_t id) {
  if (const std::optional<Type> type = type_from_id(id)) return *type;
  // Ids from 42 up mean different things to different programs, so they have no name here.
  static const std::map<uint32_t, std::string_view> names = {{9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"},  {25, "I16"},
                                                             {27, "I64"}, {28, "F64"},  {41, "Q1_0"}};
  require(names.contains(id), "tensor {} has the unknown type {}", in_quotes(tensor), id);
  fail("tensor {} has the type {} ({}), which is not supported", in_quotes(tensor), names.at(id), id);
}

DeclaredTensor read_tensor(Cursor& cursor, uint64_t alignment) {
  auto name = cursor.read<std::string>();
  const auto rank = cursor.read<uint32_t>();
  if (rank > portable::kMaxRank) fail("tensor {} declares {} dimensions; GGUF allows 4", in_quotes(name), rank);
  std::vector<uint64_t> sizes(rank);
  for (uint32_t axis = rank; axis-- > 0;) sizes[axis] = cursor.read<uint64_t>();
  const Type type = tensor_type(name, cursor.read<uint32_t>());
  const Shape shape = checked_shape(name, type, sizes);
  const auto offset = cursor.read<uint64_t>();
  if (offset % alignment != 0) {
    fail("tensor {} has the offset {}, not a multiple of the alignment, {}", in_quotes(name), offset, alignment);
  }
  return {std::move(name), type, shape, offset};
}

ModelFile open_one(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  return naming_file(path, [&] {
    Cursor cursor(file->text());
    read_signature(file->text(), cursor);
    const auto tensor_count = cursor.read<uint64_t>();
    const auto key_count = cursor.read<uint64_t>();
    require(tensor_count <= kMaxTensors, "it declares {} tensors; the limit is {}", tensor_count, kMaxTensors);
    require(key_count <= kMaxKeys, "it declares {} metadata keys; the limit is {}", key_count, kMaxKeys);

    ModelFile model{path};
    for (uint64_t i = 0; i < key_count; ++i) {
      cursor.enter(fmt::format("the name of metadata key {}", i));
      auto key = cursor.read<std::string>();
      if (model.metadata.contains(key)) fail("the key {} appears twice", in_quotes(key));
      // Such weights have ordinary types and shapes, and would give nonsense unless the activations were rotated too.
      if (key.find(".hadamard.") != std::string::npos) {
        fail("the key {} declares a Hadamard transform of the weights, which is not supported", in_quotes(key));
      }
      cursor.enter("the value of " + in_quotes(key));
      model.metadata.set(std::move(key), cursor.read_value());
    }

    const int64_t alignment = model.metadata.find<int64_t>("general.alignment").value_or(kDefaultAlignment);
    require(alignment > 0 && alignment % 8 == 0 && alignment <= 1 << 30,
            "general.alignment should be a multiple of 8, from 8 to 2^30, but is {}", alignment);
    cursor.enter("the list of tensors");
    std::vector<DeclaredTensor> declared;
    while (declared.size() < tensor_count) declared.push_back(read_tensor(cursor, alignment));
    model.tensors = map_tensors(file, round_up(cursor.position(), alignment), declared);
    return model;
  });
}

// This shard's number, counted from 1, and how many there are.
std::pair<int64_t, int64_t> shard_position(const ModelFile& shard) {
  return naming_file(shard.path, [&] {
    const int64_t index = shard.metadata.find<int64_t>("split.no").value_or(0);
    // Merging shards leaves a count of 0 behind.
    const int64_t count = std::max<int64_t>(shard.metadata.find<int64_t>("split.count").value_or(1), 1);
    require(index >= 0 && index < count, "split.no is {}, but split.count is {}", index, count);
    return std::pair(index + 1, count);
  });
}

void append_shards(ModelFile& model) {
  const auto [first, count] = shard_position(model);
  if (count == 1) return;
  const std::optional<ShardName> name = ShardName::parse(model.path.filename().string());
  require(name && name->number == first && name->count == count,
          "{}: this is shard {} of {}, so its name should end in {}", model.path.string(), first, count,
          ShardName{"", first, count}.sibling(first));
  require(first == 1, "{}: this is shard {} of {}; give the first, {}", model.path.string(), first, count,
          name->sibling(1));
  for (int64_t number = 2; number <= count; ++number) {
    const std::filesystem::path path = model.path.parent_path() / name->sibling(number);
    require(std::filesystem::exists(path), "{}: shard {} of {} is missing", path.string(), number, count);
    ModelFile shard = open_one(path);
    const auto position = shard_position(shard);
    require(position == std::pair(number, count), "{}: this should be shard {} of {}, but is shard {} of {}",
            path.string(), number, count, position.first, position.second);
    std::ranges::move(shard.tensors, std::back_inserter(model.tensors));
  }
}

}  // namespace

ModelFile open(const std::filesystem::path& path) {
  ModelFile model = open_one(path);
  append_shards(model);
  naming_file(path, [&] {
    require_unique_names(model.tensors);
    const int64_t found = std::ssize(model.tensors);
    const int64_t expected = model.metadata.find<int64_t>("split.tensors.count").value_or(found);
    require(found == expected, "its shards should hold {} tensors, but hold {}", expected, found);
  });
  for (const char* key : {"split.no", "split.count", "split.tensors.count"}) model.metadata.erase(key);
  return model;
}

std::optional<ShardName> ShardName::parse(std::string_view name) {
  constexpr std::string_view kEnding = "-00001-of-00003.gguf";
  if (name.size() < kEnding.size()) return std::nullopt;
  ShardName parts{std::string(name.substr(0, name.size() - kEnding.size())), 0, 0};
  const char* ending = name.data() + parts.stem.size();
  std::from_chars(ending + 1, ending + 6, parts.number);
  std::from_chars(ending + 10, ending + 15, parts.count);
  if (parts.number < 1 || parts.number > parts.count || parts.sibling(parts.number) != name) return std::nullopt;
  return parts;
}

std::string ShardName::sibling(int64_t other_number) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, other_number, count);
}

}  // namespace skerry::gguf
