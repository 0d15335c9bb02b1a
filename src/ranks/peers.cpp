#include "ranks/peers.h"

#include <algorithm>
#include <barrier>

namespace skerry::ranks {
namespace {

struct Meeting {
  explicit Meeting(int count) : operands(count), all_there(count) {}

  std::vector<const float*> operands;
  std::barrier<> all_there;
};

class ThreadPeers final : public Peers {
 public:
  ThreadPeers(std::shared_ptr<Meeting> meeting, int rank) : meeting_(std::move(meeting)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_->operands.size()); }
  bool can_sum() const override { return false; }

  void run(Collective, const float* in, float* out, size_t count, void*) override {
    meeting_->operands[rank_] = in;
    meeting_->all_there.arrive_and_wait();
    for (const float* operand : meeting_->operands) {
      device_copy != nullptr ? device_copy(out, operand, count * sizeof(float))
                             : void(std::copy_n(operand, count, out));
      out += count;
    }
    meeting_->all_there.arrive_and_wait();  // only then may `in` be overwritten
  }

 private:
  std::shared_ptr<Meeting> meeting_;
  int rank_;
};

}  // namespace

std::vector<std::unique_ptr<Peers>> thread_peers(int count) {
  const auto meeting = std::make_shared<Meeting>(count);
  std::vector<std::unique_ptr<Peers>> all(count);
  for (int rank = 0; rank < count; ++rank) all[rank] = std::make_unique<ThreadPeers>(meeting, rank);
  return all;
}

}  // namespace skerry::ranks
