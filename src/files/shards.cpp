#include "files/shards.h"

#include <fmt/format.h>

#include <charconv>
#include <map>

#include "files/file_checks.h"

namespace skerry {
namespace {

constexpr std::string_view kShard = ".shard_", kWeight = ".weight";

}  // namespace

std::string shard_name(const std::string& whole, size_t index) {
  return fmt::format("{}{}{}{}", whole.substr(0, whole.rfind(kWeight)), kShard, index, kWeight);
}

Shard parse_shard(const std::string& name) {
  const size_t at = name.rfind(kShard);
  if (at == std::string::npos) return {name};
  size_t index = 0;
  std::from_chars(name.data() + at + kShard.size(), name.data() + name.size(), index);
  const std::string whole = name.substr(0, at).append(kWeight);
  return shard_name(whole, index) == name ? Shard{whole, index} : Shard{name};
}

std::vector<JoinedTensor> join_shards(const std::vector<FileTensor>& tensors) {
  std::vector<JoinedTensor> joined;
  std::map<std::string, std::map<size_t, const FileTensor*>> sharded;
  for (const FileTensor& tensor : tensors) {
    const Shard shard = parse_shard(tensor.name);
    if (shard.index) sharded[shard.whole][*shard.index] = &tensor;
    if (!shard.index) joined.push_back({tensor, {tensor}});
  }
  for (const auto& [name, shards] : sharded) {
    const FileTensor& first = *shards.begin()->second;
    auto& [whole, parts] = joined.emplace_back(JoinedTensor{{name, first.type, {0, first.shape[-1]}}});
    for (const auto& [index, shard] : shards) {
      require(index == parts.size(), "tensor {} is missing", in_quotes(shard_name(name, parts.size())));
      require(shard->shape.rank() == 2 && shard->shape[1] == whole.shape[1],
              "tensor {} should have rows of {}, but is {}", in_quotes(shard->name), whole.shape[1],
              format_as(shard->shape));
      whole.shape[0] += shard->shape[0];
      parts.push_back(*shard);
    }
  }
  return joined;
}

}  // namespace skerry
