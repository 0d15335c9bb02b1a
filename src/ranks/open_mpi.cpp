#include "ranks/open_mpi.h"

#include <algorithm>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/settings.h"

namespace skerry::ranks {
namespace {

using namespace std::chrono_literals;

constexpr int kThreadMultiple = 3, kTag = 0;
constexpr void* kNoStatus = nullptr;
constexpr size_t kLargestMessage = size_t{1} << 30;  // MPI counts in int

// A wait spins at first. Then it naps, for so small a part of its length that it ends little later than it could.
constexpr auto kSpin = 2ms, kLongestNap = 20ms;
constexpr int kNapsInAWait = 128;

// Open MPI 5 tells its ranks where its own library is.
std::string library_path() {
#ifdef __APPLE__
  constexpr const char* kName = "libmpi.40.dylib";
#else
  constexpr const char* kName = "libmpi.so.40";
#endif
  return std::filesystem::path(settings().mpi_libraries.text) / kName;
}

class MpiPeers final : public Peers {
 public:
  explicit MpiPeers(const OpenMpi& mpi) : mpi_(mpi) {}

  int rank() const override { return mpi_.rank(); }
  int size() const override { return mpi_.size(); }

  void run(Collective kind, const float* in, float* out, size_t count, void*) override {
    if (device_copy == nullptr) return mpi_.run(kind, in, out, count);
    const size_t results = kind == Collective::sum ? count : count * size();
    staged_.resize(std::max(staged_.size(), count + results));
    device_copy(staged_.data(), in, count * sizeof(float));
    mpi_.run(kind, staged_.data(), staged_.data() + count, count);
    device_copy(out, staged_.data() + count, results * sizeof(float));
  }

 private:
  const OpenMpi& mpi_;
  std::vector<float> staged_;
};

}  // namespace

OpenMpi::OpenMpi()
    : library_(library_path()),
      world_(library_.find("ompi_mpi_comm_world")),
      byte_(library_.find("ompi_mpi_byte")),
      float_(library_.find("ompi_mpi_float")),
      sum_(library_.find("ompi_mpi_op_sum")) {
  setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);  // the rank that is waited for may need this core
  // Ranks that are all on one machine use its memory. Network transports would only listen, and be slow to close.
  if (settings().mpi_local_ranks.text == settings().mpi_ranks.text) setenv("OMPI_MCA_btl", "^tcp,ofi", 0);
  // MPI's threads inherit the mask, and so leave signals to the program's own.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  int provided = 0;
  library_.call("MPI_Init_thread", static_cast<int*>(nullptr), static_cast<char***>(nullptr), kThreadMultiple,
                &provided);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  require(provided == kThreadMultiple, "this Open MPI cannot be called from several threads");
  library_.call("MPI_Comm_rank", world_, &rank_);
  library_.call("MPI_Comm_size", world_, &size_);
}

void OpenMpi::finish() const { library_.call("MPI_Finalize"); }

void OpenMpi::send(int to, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size(); done += kLargestMessage) {
    const auto count = static_cast<int>(std::min(bytes.size() - done, kLargestMessage));
    library_.call("MPI_Send", bytes.data() + done, count, byte_, to, kTag, world_);
  }
}

void OpenMpi::receive(int from, std::span<std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size(); done += kLargestMessage) {
    const auto count = static_cast<int>(std::min(bytes.size() - done, kLargestMessage));
    library_.call("MPI_Recv", bytes.data() + done, count, byte_, from, kTag, world_, kNoStatus);
  }
}

void OpenMpi::await(int from, std::span<std::byte> bytes) const {
  using Clock = std::chrono::steady_clock;
  const auto test = library_.find<int(void**, int*, void*)>("MPI_Test");
  void* request = nullptr;
  library_.call("MPI_Irecv", bytes.data(), static_cast<int>(bytes.size()), byte_, from, kTag, world_, &request);
  const Clock::time_point start = Clock::now();
  for (int done = 0; test(&request, &done, kNoStatus), done == 0;) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kSpin) std::this_thread::sleep_for(std::min<Clock::duration>(waited / kNapsInAWait, kLongestNap));
  }
}

void OpenMpi::run(Collective kind, const float* in, float* out, size_t count) const {
  require(count <= INT_MAX, "ranks exchange at most {} values at once, but a step has {}", INT_MAX, count);
  const auto values = static_cast<int>(count);
  if (kind == Collective::sum) {
    library_.call("MPI_Allreduce", in, out, values, float_, sum_, world_);
  } else {
    library_.call("MPI_Allgather", in, values, float_, out, values, float_, world_);
  }
}

std::unique_ptr<Peers> OpenMpi::peers() const { return std::make_unique<MpiPeers>(*this); }

}  // namespace skerry::ranks
