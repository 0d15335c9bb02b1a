#include "backends/cuda/collectives.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <set>

#include "backends/cuda/runtime.h"
#include "base/log.h"
#include "base/shared_library.h"

namespace skerry {
namespace {

// From NCCL 2's interface, so that building needs none of its files.
constexpr int kNcclFloat = 7, kNcclSum = 0;
using NcclId = std::array<char, 128>;

void check_nccl(const SharedLibrary& library, int status, std::string_view doing) {
  if (status == 0) return;
  fail("NCCL failed while {}: {}; NCCL_DEBUG=WARN says more", doing,
       library.find<const char*(int)>("ncclGetErrorString")(status));
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const SharedLibrary& library, const NcclId& id, int rank, int size)
      : library_(library), rank_(rank), size_(size) {
    check_nccl(library_, library_.call("ncclCommInitRank", &handle_, size, id, rank), "joining the GPUs");
  }
  ~NcclCommunicator() override { library_.call("ncclCommDestroy", handle_); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool is_queued() const override { return true; }

  void run(Collective kind, const float* in, float* out, size_t count, void* stream) override {
    const int status = kind == Collective::sum
                           ? library_.call("ncclAllReduce", in, out, count, kNcclFloat, kNcclSum, handle_, stream)
                           : library_.call("ncclAllGather", in, out, count, kNcclFloat, handle_, stream);
    check_nccl(library_, status, "exchanging values");
  }

 private:
  SharedLibrary library_;
  int rank_, size_;
  void* handle_ = nullptr;
};

// What each rank tells the others.
struct Offer {
  std::array<char, sizeof(cudaUUID_t)> card;
  int32_t has_nccl;
  NcclId id;  // the first rank's counts
};

}  // namespace

std::unique_ptr<Communicator> join_by_nccl(int index, Communicator& hosts) {
  cudaDeviceProp properties{};
  cuda::check(cudaSetDevice(index), "selecting the GPU");
  cuda::check(cudaGetDeviceProperties(&properties, index), "querying the GPU");
  Offer own{};
  std::memcpy(own.card.data(), &properties.uuid, own.card.size());
  std::set<decltype(own.card)> cards;
  for (const Offer& offer : gather_facts(hosts, own)) cards.insert(offer.card);
  if (std::ssize(cards) < hosts.size()) {
    if (hosts.rank() == 0) log(LogLevel::info, "ranks share a card, which NCCL refuses, so they exchange by copies");
    return nullptr;
  }

  std::optional<SharedLibrary> library;
  try {
    library.emplace("libnccl.so.2");
    if (hosts.rank() == 0) check_nccl(*library, library->call("ncclGetUniqueId", &own.id), "starting");
    own.has_nccl = 1;
  } catch (const Error& error) {
    log(LogLevel::warn, "the GPUs exchange by copies, which is slower than by NCCL: {}", error.what());
  }
  const std::vector<Offer> offers = gather_facts(hosts, own);
  if (!std::ranges::all_of(offers, &Offer::has_nccl)) return nullptr;
  if (hosts.rank() == 0) log(LogLevel::info, "the GPUs exchange by NCCL");
  return std::make_unique<NcclCommunicator>(*library, offers[0].id, hosts.rank(), hosts.size());
}

void copy_with_cuda(void* to, const void* from, size_t bytes) {
  cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread), "copying between ranks");
  cuda::check(cudaStreamSynchronize(cudaStreamPerThread), "copying between ranks");
}

}  // namespace skerry
