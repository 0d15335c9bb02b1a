#include "metal/simulator/simulator.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <list>

#include "base/error.h"
#include "metal/simulator/compiler.h"

namespace skerry::metal::simulator {
namespace {

struct SimulatedMemory final : Memory {
  std::byte* contents() override { return bytes.data(); }

  std::unique_ptr<GuardedMemory> owned;
  std::span<std::byte> bytes;
};

class SimulatedCommands;

// What the driver shares with its command buffers.
struct Queue {
  std::string note(const Call& call) const { return options.observer ? options.observer(call) : ""; }

  Options options;
  std::deque<SimulatedCommands*> committed;
};

// Nothing runs until somebody waits, so a host that reads too early reads the wrong thing.
class SimulatedCommands final : public Commands {
 public:
  explicit SimulatedCommands(Queue& queue) : queue_(queue) {}
  ~SimulatedCommands() override { std::erase(queue_.committed, this); }

  void set_pipeline(const Pipeline& pipeline) override {
    kernel_ = &static_cast<const CompiledKernel&>(pipeline);
    encode({"set_pipeline", kernel_->name});
  }

  void set_bytes(int index, std::span<const std::byte> bytes) override {
    encode({"set_bytes"});
    require(bytes.size() <= kMaxInlineBytes, "setBytes takes at most {} bytes, got {}", kMaxInlineBytes, bytes.size());
    slot(index) = inline_bytes_.emplace_back(bytes.begin(), bytes.end()).data();
  }

  void set_buffer(int index, const Memory& memory, size_t offset) override {
    encode({"set_buffer"});
    const std::span<std::byte> bytes = static_cast<const SimulatedMemory&>(memory).bytes;
    require(offset < bytes.size(), "an offset of {} is outside a buffer of {} bytes", offset, bytes.size());
    slot(index) = &bytes[offset];
  }

  void set_threadgroup_bytes(size_t bytes) override {
    encode({"set_threadgroup_bytes"});
    require(bytes % 16 == 0 && bytes <= kMaxThreadgroupBytes,
            "threadgroup memory must be a multiple of 16 bytes, up to {}, got {}", kMaxThreadgroupBytes, bytes);
    threadgroup_bytes_ = bytes;
  }

  void dispatch(const Grid& groups, int threads) override {
    require(kernel_ != nullptr, "a dispatch needs a pipeline");
    encode({"dispatch", kernel_->name});
    require(std::min({groups.x, groups.y, groups.z}) > 0, "a dispatch of {} has no threadgroups", kernel_->name);
    require(threads > 0 && threads % kLanes == 0 && threads <= kernel_->max_threads(),
            "{} takes whole SIMD-groups of up to {} threads, got {}", kernel_->name, kernel_->max_threads(), threads);
    for (const int index : kernel_->buffers)
      require(slots_[index] != nullptr, "{} lacks buffer {}", kernel_->name, index);
    require(threadgroup_bytes_ > 0 || !kernel_->has_threadgroup_memory, "{} lacks threadgroup memory", kernel_->name);
    concurrent_.back().push_back({kernel_->name, {kernel_->entry, slots_, groups, threads, threadgroup_bytes_}});
    slots_ = {};  // Metal would keep them, and a kernel that lacks one would quietly get the last kernel's
  }

  void barrier() override {
    encode({"barrier"});
    concurrent_.emplace_back();
  }

  void push_debug_group(const std::string& label) override {
    encode({"push_debug_group", label});
    ++open_groups_;
  }

  void pop_debug_group() override {
    encode({"pop_debug_group"});
    require(open_groups_-- > 0, "there is no debug group to pop");
  }

  void commit() override {
    encode({"commit"});
    require(open_groups_ == 0, "an encoder ended within a debug group");
    committed_ = true;
    queue_.committed.push_back(this);
  }

  std::string wait() override {
    require(committed_, "a wait for a command buffer that is not committed would never end");
    for (; !done_; queue_.committed.pop_front()) queue_.committed.front()->execute();
    const std::string injected = queue_.note({"wait"});
    return injected.empty() ? failure_ : injected;
  }

  double gpu_seconds() const override { return seconds_; }

 private:
  struct Named {
    std::string kernel;
    Dispatch dispatch;
  };

  void encode(const Call& call) const {
    require(!committed_, "{} came after the encoder had ended", call.name);
    queue_.note(call);
  }

  const void*& slot(int index) {
    require(index >= 0 && index < kMaxBuffers, "buffer {} is beyond Metal's {}", index, kMaxBuffers);
    return slots_[index];
  }

  void execute() {
    const auto start = std::chrono::steady_clock::now();
    for (std::vector<Named>& dispatches : concurrent_) {
      if (queue_.options.reversed) std::ranges::reverse(dispatches);
      for (const auto& [kernel, dispatch] : dispatches) {
        const std::string fault = failure_.empty() ? run_dispatch(dispatch, queue_.options.reversed) : "";
        if (!fault.empty()) failure_ = fmt::format("{}: {}", kernel, fault);
      }
    }
    seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    done_ = true;
  }

  Queue& queue_;
  const CompiledKernel* kernel_ = nullptr;
  Slots slots_{};
  size_t threadgroup_bytes_ = 0;
  std::list<std::vector<std::byte>> inline_bytes_;
  std::vector<std::vector<Named>> concurrent_{1};  // parted by barriers
  int open_groups_ = 0;
  bool committed_ = false, done_ = false;
  std::string failure_;
  double seconds_ = 0;
};

class SimulatedDriver final : public Driver {
 public:
  explicit SimulatedDriver(Options options) : queue_{std::move(options), {}} {}

  const Gpu& gpu() const override { return queue_.options.gpu; }

  std::unique_ptr<Memory> allocate(size_t bytes) override {
    if (!has_room({"allocate", std::to_string(bytes)}, bytes)) return nullptr;
    auto memory = std::make_unique<SimulatedMemory>();
    memory->owned = std::make_unique<GuardedMemory>(bytes);
    memory->bytes = {memory->owned->contents(), bytes};
    return memory;
  }

  std::unique_ptr<Memory> wrap(std::span<const std::byte> pages) override {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    require((reinterpret_cast<uintptr_t>(pages.data()) | pages.size()) % page == 0,
            "a buffer with no copy must be whole pages");
    if (!has_room({"wrap", std::to_string(pages.size()), pages.data()}, pages.size())) return nullptr;
    auto memory = std::make_unique<SimulatedMemory>();
    memory->bytes = {const_cast<std::byte*>(pages.data()), pages.size()};
    return memory;
  }

  std::unique_ptr<Pipeline> compile(const std::string& source, const std::string& kernel, Language language) override {
    const std::string failure = queue_.note({"compile", kernel + "\n" + source});
    require(failure.empty(), "{}", failure);
    return compile_kernel(queue_.options.prelude + source, kernel, language);
  }

  std::unique_ptr<Commands> begin() override {
    queue_.note({"begin"});
    return std::make_unique<SimulatedCommands>(queue_);
  }

  // There is no trace to write, so it only checks the order of calls.
  std::string start_capture(const std::string& path) override {
    require(!capturing_, "a capture is already running");
    if (!queue_.options.observer) return "the simulator writes no traces";
    std::string failure = queue_.note({"start_capture", path});
    capturing_ = failure.empty();
    return failure;
  }

  void stop_capture() override {
    queue_.note({"stop_capture"});
    capturing_ = false;
  }

 private:
  bool has_room(const Call& call, size_t bytes) const {
    return queue_.note(call).empty() && bytes > 0 && bytes <= gpu().max_buffer_bytes;
  }

  Queue queue_;
  bool capturing_ = false;
};

}  // namespace

std::unique_ptr<Driver> open(Options options) {
  require(is_installed(), "the simulator needs clang in .env/simulator, which `make build` installs");
  return std::make_unique<SimulatedDriver>(std::move(options));
}

}  // namespace skerry::metal::simulator
