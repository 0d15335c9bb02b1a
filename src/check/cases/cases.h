#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <vector>

#include "check/check.h"
#include "check/scene.h"

namespace skerry::check {

struct Case {
  std::string op;
  std::string name;  // starts with the op, and seeds the case's random values
  std::function<void(Scene&)> build;
};

class Cases {
 public:
  void add(std::string_view op, std::string_view details, std::function<void(Scene&)> build) {
    all_.push_back({std::string(op), fmt::format("{} {}", op, details), std::move(build)});
  }

  std::vector<Case> select(const Selection& selection) const;

 private:
  std::vector<Case> all_;
};

void add_portable_cases(Cases& cases);
void add_move_cases(Cases& cases);
void add_layer_cases(Cases& cases);
void add_get_rows_cases(Cases& cases);
void add_matmul_cases(Cases& cases);
void add_experts_cases(Cases& cases);
void add_attention_cases(Cases& cases);
void add_delta_net_cases(Cases& cases);
void add_sample_cases(Cases& cases);
void add_transformer_cases(Cases& cases);

Cases all_cases();

// What the registries hold, with default parameters.
std::vector<Type> weight_formats();
std::vector<MapOp> map_ops();
std::vector<RowOp> row_ops();

// These apply an op to as many inputs as it takes: input(0), input(1) and so on.
Tensor map_inputs(const MapOp& op, const std::function<Tensor(int)>& input);
Tensor map_row_inputs(const RowOp& op, const std::function<Tensor(int)>& input);

// Of a rotation with the usual base of 10,000.
Tensor rope_frequencies(Scene& scene, int64_t pairs);

}  // namespace skerry::check
