// Workers that an engine sees as one device.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "plan/graph_device.h"
#include "ranks/worker.h"

namespace skerry::ranks {

// The first rank's way to a worker. Each order is followed by its answer before the next.
class Link {
 public:
  virtual ~Link() = default;

  // The order must last until the answer has come. A worker's Error is thrown by answer().
  virtual void send(const Order& order) = 0;
  virtual ByteView answer() = 0;

  // Links to one process share it.
  virtual std::mutex& turns() = 0;

  // What follows the name of a device in another process.
  virtual std::string whereabouts() const { return {}; }
  virtual const Worker* local_worker() const { return nullptr; }
};

// A worker in this process. Unless it has a thread of its own, it works while its answer is awaited.
std::unique_ptr<Link> link_to(Worker worker, bool own_thread);

// Every worker gets every order, and the first gives the outputs. All their devices must be of the kind of `like`.
std::shared_ptr<GraphDevice> open_group(std::vector<std::unique_ptr<Link>> links, const Device& like);

// What devices that split by tensors amount to. The shares are even, so the one with the least memory sets the limit.
DeviceInfo as_one_device(std::span<const DeviceInfo> parts);

// Devices of this process, which split every graph by tensors.
std::shared_ptr<GraphDevice> split_by_tensors(const std::vector<std::shared_ptr<Device>>& devices);

}  // namespace skerry::ranks
