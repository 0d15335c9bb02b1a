// A checkpoint may cut a matrix of many gigabytes into shards of rows. They stay tensors of their own, so that nothing
// has to hold the whole, and are joined only in a GGUF file that is written.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "files/model_file.h"

namespace skerry {

// "a.weight" -> "a.shard_3.weight"
std::string shard_name(const std::string& whole, size_t index);

// The reverse. Any other name stays as it is, and has no index.
struct Shard {
  std::string whole;
  std::optional<size_t> index;
};
Shard parse_shard(const std::string& name);

struct JoinedTensor {
  FileTensor whole;  // not to be read
  std::vector<FileTensor> parts;
};

// Every tensor, with its shards in order, or else with itself as its one part.
std::vector<JoinedTensor> join_shards(const std::vector<FileTensor>& tensors);

}  // namespace skerry
