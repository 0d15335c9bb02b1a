// Says which device each of a model's weights and states lives on.
#pragma once

#include <span>

#include "engine/cache.h"

namespace skerry {

// Each gives indices into DeviceList::all().
struct Assignment {
  std::vector<int> layers;           // the blocks, and then the output. Parts of one may still be on the host
  std::vector<int> weights, states;  // as ModelSpec lists them
  std::vector<int> streamed_to;      // for each weight: the device that may read it over the bus, or -1
};

// What goes to the host.
struct Overflow {
  bool tables = false;              // embeddings of which a step only looks up rows
  std::vector<bool> experts, mlps;  // by layer
  int layers = 0;                   // the first so many, with their states

  bool has_matrices() const;
  std::string describe() const;
};

// What comes before the first block counts as part of it. The output's layer is spec.blocks.
int layer_of(const ModelSpec& spec, const Variable& weight);

// Their matrices, or their biases.
bool is_of_experts(const Variable& weight);

class Assigner {
 public:
  Assigner(const ModelSpec& spec, std::span<const FitDevice> devices, const SplitOptions& options);

  // Nothing at first, and then more and more, starting with what a step reads least of. There is just one where the
  // options decide, or there is no host.
  std::vector<Overflow> overflows() const;

  // Without shares, the chosen devices divide the bytes in proportion to `room`.
  Assignment assign(const Overflow& overflow, const Cache& cache, std::span<const size_t> room) const;

 private:
  enum class Role { table, experts, mlp, other };
  struct Item {
    int layer;
    Role role;
    size_t bytes;
  };

  static Role role_of(const Variable& weight);
  static bool overflows(const Item& item, const Overflow& overflow);
  std::vector<int> layers_with(Role role) const;
  std::vector<int> divide_layers(const Overflow& overflow, const Cache& cache, std::span<const size_t> room) const;

  const ModelSpec& spec_;
  std::span<const FitDevice> devices_;
  const SplitOptions& options_;
  int chosen_;  // how many devices are, and so the index of any host
  std::vector<Item> items_;
};

}  // namespace skerry
