// One rank's device, which does as the first rank orders. It knows graphs and variables, and nothing of engines.
#pragma once

#include <map>
#include <optional>

#include "plan/plan.h"
#include "plan/shares/share.h"
#include "ranks/encoding.h"
#include "ranks/peers.h"

namespace skerry::ranks {

enum class Verb : int32_t {
  describe,  // answers with a Description
  load,      // a variable
  compile,   // the graph in `bytes`
  run,       // a plan, on the inputs in `bytes`. Answers with its outputs
  profile,   // the same, but answers with seconds
  forget,    // a variable or a plan
  close,
  open,  // only between processes: starts a worker
  stop,  // and ends the process
};

struct Order {
  Verb verb;
  uint64_t number = 0;  // of the variable or plan
  ByteView bytes;
  const Variable* variable = nullptr;
};

struct Description {
  std::string name;
  uint64_t total_bytes = 0, free_bytes = 0;  // this rank's part of a device that several use
  uint64_t weight_bytes = 0;

  static Description decode(ByteView bytes);
};

class Worker {
 public:
  // With peers it runs its share of each graph, and otherwise all of it. `users` counts the ranks on its device.
  Worker(std::shared_ptr<Device> device, int users, std::unique_ptr<Peers> peers);

  // The answer lasts until the next order.
  ByteView carry_out(const Order& order);

  const Schedule& schedule(uint64_t plan) const { return plans_.at(plan).schedule(); }

 private:
  Bytes describe() const;
  void load(uint64_t number, const Variable& variable);
  void compile(uint64_t number, ByteView graph);
  ByteView run(const Order& order);
  void join_peers();
  void forget(uint64_t number);
  template <class Work>
  auto together(const Work& work) const;

  std::shared_ptr<Device> device_;
  int users_;
  std::unique_ptr<Peers> peers_;
  std::unique_ptr<Communicator> nccl_;
  std::optional<Share> share_;
  std::map<uint64_t, std::shared_ptr<Variable>> variables_;
  std::map<uint64_t, Plan> plans_;
  Bytes answer_;
};

}  // namespace skerry::ranks
