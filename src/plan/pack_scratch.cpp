#include <algorithm>
#include <map>

#include "base/math.h"
#include "plan/passes.h"

namespace skerry {
namespace {

// Hands out the lowest gap that is large enough.
class Arena {
 public:
  size_t take(size_t bytes) {
    size_t start = 0;
    for (const auto& [taken_start, taken_end] : taken_) {
      if (start + bytes <= taken_start) break;
      start = taken_end;
    }
    taken_[start] = start + bytes;
    peak_ = std::max(peak_, start + bytes);
    return start;
  }

  void release(size_t start) { taken_.erase(start); }
  size_t peak() const { return peak_; }

 private:
  std::map<size_t, size_t> taken_;
  size_t peak_ = 0;
};

// A small tensor keeps its place for two more steps, so that a GPU needs no barrier to let short steps overlap.
constexpr size_t kSmallBytes = 1 << 20, kLingeringSteps = 2;

struct Lifetime {
  size_t last_step = 0, packed_start = 0;
};

std::vector<Operand*> in_scratch(std::vector<Operand*> operands) {
  std::erase_if(operands, [](const Operand* operand) { return operand->region != Region::scratch; });
  return operands;
}

}  // namespace

void pack_scratch(Schedule& schedule) {
  std::map<size_t, Lifetime> tensors;  // by where each starts before packing
  const auto tensor_under = [&](const Operand* view) { return std::prev(tensors.upper_bound(view->offset)); };

  std::vector<StepOperands<Operand>> steps;
  for (Step& step : schedule.steps) {
    StepOperands<Operand> all = operands(step);
    all = {in_scratch(std::move(all.inputs)), in_scratch(std::move(all.outputs))};
    for (const Operand* input : all.inputs) tensor_under(input)->second.last_step = steps.size();
    for (const Operand* output : all.outputs) tensors[output->offset].last_step = steps.size();
    steps.push_back(std::move(all));
  }

  Arena arena;
  std::multimap<size_t, size_t> releases;  // of a start, after a step
  for (size_t index = 0; index < steps.size(); ++index) {
    // Outputs come first, so that none takes the place of an input of its own step.
    for (const Operand* output : steps[index].outputs) {
      const size_t bytes = round_up(byte_size(output->type, output->shape.elements()), kTensorAlignment);
      Lifetime& lifetime = tensors[output->offset];
      lifetime.packed_start = arena.take(bytes);
      releases.emplace(lifetime.last_step + (bytes <= kSmallBytes ? kLingeringSteps : 0), lifetime.packed_start);
    }
    for (const auto* list : {&steps[index].inputs, &steps[index].outputs}) {
      for (Operand* operand : *list) {
        const auto& [start, lifetime] = *tensor_under(operand);
        operand->offset = operand->offset - start + lifetime.packed_start;
      }
    }
    for (auto [next, end] = releases.equal_range(index); next != end; ++next) arena.release(next->second);
  }
  schedule.scratch_bytes = arena.peak();
}

}  // namespace skerry
