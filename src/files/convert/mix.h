// Which type each tensor of a converted file gets.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "files/model_file.h"

namespace skerry {

struct Mix {
  std::string_view name;
  uint32_t file_type;  // general.file_type
  Type usual;
  Type sensitive;  // values and down projections, in about half of the layers
  Type head;
};

std::span<const Mix> all_mixes();
const Mix& find_mix(std::string_view name);

// The matrix that gives the logits: the embeddings, where the two are tied.
std::string_view head_name(const ModelFile& model);

// One type for each of the model's tensors.
std::vector<Type> choose_types(const Mix& mix, const ModelFile& model);

}  // namespace skerry
