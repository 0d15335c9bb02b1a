// The calls that the back end makes of Metal. A driver only passes them on: to metal-cpp, or to a simulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace skerry::metal {

struct Gpu {
  std::string name, description;  // as in DeviceInfo
  size_t max_buffer_bytes = 0, working_set_bytes = 0;
  bool has_tensor_units = false;  // older GPUs take Metal 4's tensors too, but gain nothing by them
};

// A buffer that the host and the GPU share.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual std::byte* contents() = 0;
};

class Pipeline {
 public:
  virtual ~Pipeline() = default;
  virtual int max_threads() const = 0;
};

enum class Language { metal3_2, metal4 };

struct Grid {
  int64_t x = 1, y = 1, z = 1;
};

// A command buffer with one encoder, whose dispatches run concurrently unless a barrier parts them. A command buffer
// sees all that was written by those committed before it.
class Commands {
 public:
  virtual ~Commands() = default;

  virtual void set_pipeline(const Pipeline& pipeline) = 0;
  virtual void set_bytes(int index, std::span<const std::byte> bytes) = 0;
  virtual void set_buffer(int index, const Memory& memory, size_t offset) = 0;
  virtual void set_threadgroup_bytes(size_t bytes) = 0;
  virtual void dispatch(const Grid& threadgroups, int threads) = 0;
  virtual void barrier() = 0;
  virtual void push_debug_group(const std::string& label) = 0;
  virtual void pop_debug_group() = 0;

  // Ends the encoding, and returns at once.
  virtual void commit() = 0;

  // Gives the reason for a failure, or nothing.
  virtual std::string wait() = 0;
  virtual double gpu_seconds() const = 0;
};

class Driver {
 public:
  virtual ~Driver() = default;

  virtual const Gpu& gpu() const = 0;

  // These two give null if there is no room. New memory holds zeros, and wrapped memory is whole pages.
  virtual std::unique_ptr<Memory> allocate(size_t bytes) = 0;
  virtual std::unique_ptr<Memory> wrap(std::span<const std::byte> pages) = 0;

  // With fast maths off. The compiler's message becomes an Error.
  virtual std::unique_ptr<Pipeline> compile(const std::string& source, const std::string& kernel,
                                            Language language) = 0;

  virtual std::unique_ptr<Commands> begin() = 0;

  // Gives the reason why the capture did not start, or nothing.
  virtual std::string start_capture(const std::string& path) = 0;
  virtual void stop_capture() = 0;
};

// Whether open_apple_driver() would succeed. Otherwise it throws an Error that says why.
bool has_apple_gpu();
std::unique_ptr<Driver> open_apple_driver();

}  // namespace skerry::metal
