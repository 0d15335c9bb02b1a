// What a step needs beside tokens and pages: where an encoder's texts end and divide, rows that replace tokens,
// and what the model has the host look up.
#pragma once

#include <deque>
#include <span>

#include "engine/sequence.h"
#include "models/model.h"
#include "plan/split_plan.h"

namespace skerry {

void check_special_inputs(const Request& request, const ModelSpec& spec);

// Whether any of the chunk's tokens is replaced by a row.
bool has_embedded_rows(const Chunk& chunk);

void add_special_inputs(Batch& batch, const ModelSpec& spec, bool embeds);
void write_special_inputs(SplitPlan& plan, const Batch& batch, const ModelSpec& spec, std::span<const Chunk> chunks);

// The cache knows a prefix by its tokens, so embedded rows take the place of theirs under a negative one. Only rows
// that are exactly the same as recent ones get the same token again.
class EmbeddedNames {
 public:
  void rename(std::span<int32_t> tokens, std::span<const EmbeddedInput> inputs, int64_t width);

 private:
  static constexpr size_t kRemembered = 16;
  struct Known {
    std::shared_ptr<const std::vector<float>> rows;
    int32_t token;
  };

  std::deque<Known> recent_;  // the latest last
  int32_t last_token_ = -1;
};

}  // namespace skerry
