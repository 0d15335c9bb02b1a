// Brings matrices from host memory to the card, each just before the step that multiplies by it.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backends/cuda/loader.h"

namespace skerry::cuda {

// Room that all of a device's streamed matrices pass through.
struct Lanes {
  explicit Lanes(size_t bytes);

  size_t bytes;
  Stream copies;
  std::array<DeviceMemory, 2> landed;  // as on the host, used in turn
  std::array<DeviceMemory, 2> packed;  // one for each part of a step
  std::array<Event, 2> arrived, vacated;
};

class Streamer {
 public:
  explicit Streamer(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  // Pins the matrix, and sends it once to find its gain.
  std::shared_ptr<Buffer> stream(const Variable& on_host);

  // See WeightStreamer.
  static bool is_pinned(const Buffer& streamed);
  double bus_speed();

  // They are replaced when a larger matrix is added.
  const std::shared_ptr<Lanes>& lanes() const { return lanes_; }

 private:
  std::shared_ptr<Context> context_;
  std::shared_ptr<Lanes> lanes_;
  double bus_speed_ = 0;
};

// A program's streamed matrices. Two are always on their way, on a stream of their own, while the card computes. For
// few tokens, only the chosen experts come, once they are known.
class Supply {
 public:
  using Locate = std::function<const std::byte*(const Operand&)>;

  // Gives each such operand of the schedule the place where its matrix will be.
  Supply(Schedule& schedule, std::shared_ptr<Lanes> lanes, Locate locate, cudaStream_t stream);

  bool sends_whole_matrices() const;
  std::optional<size_t> first_shared_step() const;  // that leaves some of the experts to the host

  // A run begins, and then goes through the steps in order. deliver() queues what a launch's steps need, and says
  // whether there was anything.
  void begin();
  bool deliver(size_t first_step, size_t steps);

 private:
  struct Delivery {
    size_t step;
    std::shared_ptr<Buffer> buffer;
    std::byte* tiles;
    Operand choices;  // absent where experts come whether or not they are chosen
    int32_t experts;  // the first so many, in that case
  };

  PackJob job_of(size_t index) const;
  void send_until(size_t end, const Operand& known_choices);

  std::shared_ptr<Lanes> lanes_;
  Locate locate_;
  cudaStream_t stream_;
  std::vector<Delivery> deliveries_;
  size_t sent_ = 0;
};

}  // namespace skerry::cuda
