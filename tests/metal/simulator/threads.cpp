#include "metal/simulator/threads.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/math.h"

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace skerry::metal::simulator {

GuardedMemory::GuardedMemory(size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t usable = round_up(bytes, page);
  void* start = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "the simulator cannot map {} bytes", bytes);
  mapping_ = {static_cast<std::byte*>(start), usable + 2 * page};
  mprotect(&mapping_[page], usable, PROT_READ | PROT_WRITE);
  contents_ = &mapping_[page + usable - round_up(bytes, 16)];
}

GuardedMemory::~GuardedMemory() { munmap(mapping_.data(), mapping_.size()); }

namespace {

// An odd number of cache lines, so that the stacks' tops do not share a cache set.
constexpr size_t kStackBytes = (size_t{128} << 10) + 448;

// The compiler's own setjmp saves three words, where swapcontext would make a system call.
using Continuation = std::array<void*, 5>;

[[noreturn, gnu::noinline]] void resume(Continuation& continuation) { __builtin_longjmp(continuation.data(), 1); }

struct Fiber {
  Continuation continuation;
  ThreadIds ids;
  bool started;
};

// Where a thread has stopped.
struct Stop {
  enum Kind { simd_function, barrier, end } kind;
  int line;
  bool operator==(const Stop&) const = default;
};

// Kernels call in with no context, so there is one of these, and one dispatch at a time.
struct Machine {
  std::array<Fiber, kMaxThreads> fibers;  // in the order in which they run
  Continuation host;
  const Dispatch* dispatch;
  Slots slots;
  int running;
  Stop of_simdgroup, of_threadgroup;  // where the first to arrive stopped

  // Lanes read what was brought to one meeting while others already bring theirs to the next.
  alignas(16) std::byte brought[2][kLanes][16];
  int turn;

  const char* fault;
  int fault_line;
} machine;

[[noreturn]] void abandon(const char* fault, int line = 0) {
  machine.fault = fault;
  machine.fault_line = line;
  resume(machine.host);
}

void run_threads();

[[noreturn, gnu::noinline]] void enter(int number) {
  machine.running = number;
  Fiber& fiber = machine.fibers[number];
  if (fiber.started) resume(fiber.continuation);
  static GuardedMemory stacks(kMaxThreads * kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks.contents() + number * kStackBytes, 0, kStackBytes};
  makecontext(&context, run_threads, 0);
  fiber.started = true;
  setcontext(&context);
  std::abort();
}

// A SIMD-group runs until it ends or reaches a barrier, and only then does the next one start.
int next_after(Stop stop) {
  const int number = machine.running, lane = number % kLanes;
  if (lane == 0) machine.of_simdgroup = stop;
  if (stop != machine.of_simdgroup)
    abandon("the lanes of a SIMD-group diverged", std::max(stop.line, machine.of_simdgroup.line));
  if (lane < kLanes - 1) return number + 1;
  if (stop.kind == Stop::simd_function) {
    machine.turn ^= 1;
    return number - lane;
  }
  if (number < kLanes) machine.of_threadgroup = stop;
  if (stop != machine.of_threadgroup)
    abandon("not all threads reached a barrier", std::max(stop.line, machine.of_threadgroup.line));
  if (number + 1 < machine.dispatch->threads) return number + 1;
  return stop.kind == Stop::barrier ? 0 : -1;
}

[[gnu::noinline]] void stop_at(Stop stop) {
  const int next = next_after(stop);
  if (__builtin_setjmp(machine.fibers[machine.running].continuation.data()) != 0) return;
  if (next < 0) resume(machine.host);
  machine.running = next;
  if (machine.fibers[next].started) resume(machine.fibers[next].continuation);
  enter(next);
}

void run_threads() {
  for (;;) {
    machine.dispatch->entry(&machine.slots, &machine.fibers[machine.running].ids);
    stop_at({Stop::end, 0});
  }
}

[[gnu::noinline]] void run_threadgroup() {
  if (__builtin_setjmp(machine.host.data()) == 0) enter(0);
}

// While it lives, this thread's faults end the dispatch instead of the process.
class FaultCatcher {
 public:
  FaultCatcher() {
    catching_ = true;
    struct sigaction action{};
    action.sa_handler = on_fault;
    action.sa_flags = SA_NODEFER;
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &before_[i]);
  }
  ~FaultCatcher() {
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
    catching_ = false;
  }

 private:
  static constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};

  static void on_fault(int number) {
    if (catching_) {
      abandon(number == SIGSEGV || number == SIGBUS ? "a thread reached outside its memory"
              : number == SIGFPE                    ? "a thread divided by zero"
                                                    : "a thread made a misaligned access, or passed a bad argument");
    }
    std::signal(number, SIG_DFL);
  }

  static inline thread_local bool catching_ = false;
  std::array<struct sigaction, kSignals.size()> before_{};
};

// [8.1] While it lives, arithmetic takes subnormal floats as zeros and gives none, as Metal's may.
#if defined(__x86_64__)
class SubnormalFlusher {
 public:
  SubnormalFlusher() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~SubnormalFlusher() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
};
#else
struct SubnormalFlusher {};
#endif

}  // namespace

std::string run_dispatch(const Dispatch& dispatch, bool reversed) {
  static std::mutex mutex;
  static GuardedMemory threadgroup_memory(kMaxThreadgroupBytes);
  const std::lock_guard lock(mutex);
  const FaultCatcher catcher;
  [[maybe_unused]] const SubnormalFlusher flusher;
  std::byte* shared = threadgroup_memory.contents() + kMaxThreadgroupBytes - dispatch.threadgroup_bytes;
  machine.dispatch = &dispatch;
  machine.slots = dispatch.slots;
  machine.slots[kThreadgroupSlot] = shared;
  machine.fault = nullptr;

  const auto [width, height, depth] = dispatch.threadgroups;
  const int64_t count = width * height * depth;
  const auto threads = static_cast<uint32_t>(dispatch.threads);
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t group = reversed ? count - 1 - turn : turn;
    const uint32_t x = group % width, y = group / width % height, z = group / width / height;
    for (uint32_t number = 0; number < threads; ++number) {
      const uint32_t index = reversed ? threads - 1 - number : number;
      machine.fibers[number].ids = {{x, y, z}, threads, index, index % kLanes, index / kLanes};
    }
    std::memset(shared, 0xff, dispatch.threadgroup_bytes);
    run_threadgroup();
    if (machine.fault == nullptr) continue;
    for (Fiber& fiber : machine.fibers) fiber.started = false;
    return fmt::format("{}{}, in threadgroup ({}, {}, {})", machine.fault,
                       machine.fault_line > 0 ? fmt::format(" at line {}", machine.fault_line) : "", x, y, z);
  }
  return {};
}

// See include/simulator_calls.h.
extern "C" {

int skerry_sim_lane() { return static_cast<int>(machine.fibers[machine.running].ids.lane); }
int skerry_sim_simdgroup() { return static_cast<int>(machine.fibers[machine.running].ids.simdgroup); }

void skerry_sim_threadgroup_barrier(int site) { stop_at({Stop::barrier, site}); }

const void* skerry_sim_exchange(const void* sixteen_bytes, int site) {
  auto* all = machine.brought[machine.turn];
  std::memcpy(all[machine.fibers[machine.running].ids.lane], sixteen_bytes, sizeof *all);
  stop_at({Stop::simd_function, site});
  return all;
}

void skerry_sim_expect_simdgroups(int count) {
  if (machine.dispatch->threads != count * kLanes) abandon("a tensor op's scope is not the whole threadgroup");
}
}

}  // namespace skerry::metal::simulator
