#pragma once

#include <deque>
#include <string>
#include <vector>

#include "check/random.h"
#include "graph/ops.h"
#include "plan/plan.h"

namespace skerry::check {

// Sums may give a zero either sign, but moves and maps may not.
enum class Zeros { any_sign, same_sign };

// A graph and the runs of it. One with no results only prepares caches for a later one, and is not judged.
struct Stage {
  struct Write {
    Tensor input;
    HostTensor values;
  };
  struct Result {
    std::string name;
    Tensor output;
    Zeros zeros;
  };

  // Stores what changes before a run, in the layout that any plan of the graph gives its inputs.
  void write_inputs(size_t run, const PlannedGraph& planned, std::span<std::byte> inputs) const;

  Graph graph;
  std::vector<std::vector<Write>> runs{1};
  std::vector<Result> results;
};

// What a case builds: graphs that share variables, and their inputs. Calls add to the last run of the last stage.
class Scene {
 public:
  explicit Scene(std::string_view seed) : random(seed) { next_stage(); }

  Graph& graph() { return stages_.back().graph; }
  const std::deque<Stage>& stages() const { return stages_; }
  void next_stage() { stages_.emplace_back(); }
  void next_run() { stages_.back().runs.emplace_back(); }

  template <class T>
  void set(const Tensor& input, std::vector<T> values) {
    write(input, HostTensor::from(input.type(), input.shape(), std::move(values)));
  }

  // I32 unless T is float.
  template <class T>
  Tensor input(const Shape& shape, std::vector<T> values) {
    const Tensor tensor = graph().input(std::is_same_v<T, float> ? Type::F32 : Type::I32, shape);
    set(tensor, std::move(values));
    return tensor;
  }

  Tensor random_input(const Shape& shape, float magnitude = 1);
  Tensor variable(const HostTensor& values, Use use);
  Tensor random_variable(const Shape& shape, float low, float high);
  Tensor random_weights(Type type, const Shape& shape, Use use = Use::matmul);

  // Makes the value an output that the device must get right.
  void expect(const Tensor& value, std::string name = "out", Zeros zeros = Zeros::any_sign);

  Random random;

 private:
  void write(const Tensor& input, HostTensor values);

  std::deque<Stage> stages_;
};

}  // namespace skerry::check
