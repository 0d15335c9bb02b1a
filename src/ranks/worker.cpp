#include "ranks/worker.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/collectives.h"
#include "base/log.h"

namespace skerry::ranks {

Description Description::decode(ByteView bytes) {
  Decoder in(bytes);
  return {in.next_text(), in.next<uint64_t>(), in.next<uint64_t>(), in.next<uint64_t>()};
}

Worker::Worker(std::shared_ptr<Device> device, int users, std::unique_ptr<Peers> peers)
    : device_(std::move(device)), users_(users), peers_(std::move(peers)) {}

// The other ranks would wait for ever for one that failed in the middle of this.
template <class Work>
auto Worker::together(const Work& work) const {
  try {
    return work();
  } catch (const std::exception& error) {
    if (!peers_ || peers_->size() == 1) throw;
    log(LogLevel::error, "rank {} cannot go on, and so none can: {}", peers_->rank(), error.what());
    std::_Exit(EXIT_FAILURE);
  }
}

ByteView Worker::carry_out(const Order& order) {
  switch (order.verb) {
    case Verb::describe:
      return answer_ = describe();
    case Verb::load:
      load(order.number, *order.variable);
      return {};
    case Verb::compile:
      compile(order.number, order.bytes);
      return {};
    case Verb::run:
    case Verb::profile:
      return together([&] { return run(order); });
    case Verb::forget:
      forget(order.number);
      return {};
    default:
      // NCCL's ranks leave at the same time, once no graph holds their calls.
      plans_.clear();
      share_.reset();
      nccl_.reset();
      return {};
  }
}

Bytes Worker::describe() const {
  uint64_t weight_bytes = 0;
  for (const auto& [number, variable] : variables_) {
    for (const std::shared_ptr<Variable>& held : share_ ? share_->pieces_of(*variable) : std::vector{variable}) {
      if (!held->buffer || !held->source) continue;
      weight_bytes += (held->use == Use::matmul ? resident_size : byte_size)(held->type, held->shape.elements());
    }
  }
  const DeviceInfo info = device_->info();
  const uint64_t total = info.total_bytes / users_, free = info.free_bytes / users_;
  return Encoder().add_text(info.name).add(total).add(free).add(weight_bytes).bytes;
}

void Worker::load(uint64_t number, const Variable& variable) {
  const auto own =
      std::make_shared<Variable>(variable.name, variable.type, variable.shape, variable.use, variable.source);
  if (!peers_) load_variable(*own, *device_);
  variables_[number] = own;
}

void Worker::compile(uint64_t number, ByteView graph) {
  if (peers_ && !share_) together([&] { join_peers(); });
  Graph whole, part;
  decode_graph(graph, [&](uint64_t variable) { return variables_.at(variable); }, whole);
  if (share_) share_->build(whole, part);
  plans_.try_emplace(number, share_ ? part : whole, *device_);
}

void Worker::join_peers() {
  constexpr std::string_view kCuda = "cuda:";
  if (const std::string name = device_->info().name; name.starts_with(kCuda)) {
    nccl_ = join_by_nccl(std::stoi(name.substr(kCuda.size())), *peers_);
    peers_->device_copy = copy_with_cuda;
  }
  share_.emplace(nccl_ ? *nccl_ : *peers_);
}

ByteView Worker::run(const Order& order) {
  Program& program = plans_.at(order.number).program();
  require(order.bytes.size() == program.inputs().size(), "a plan takes {} bytes of inputs, but a rank sent {}",
          program.inputs().size(), order.bytes.size());
  std::copy(order.bytes.begin(), order.bytes.end(), program.inputs().begin());
  if (order.verb == Verb::run) {
    program.run();
    return program.outputs();
  }
  Encoder out;
  for (const double seconds : program.profile()) out.add(seconds);
  return answer_ = std::move(out.bytes);
}

void Worker::forget(uint64_t number) {
  plans_.erase(number);
  const auto variable = variables_.extract(number);
  if (variable && share_) share_->forget(*variable.mapped());
}

}  // namespace skerry::ranks
