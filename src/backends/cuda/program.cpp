#include "backends/cuda/program.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "backends/cuda/graph_lifecycle.h"
#include "backends/cuda/lowering.h"
#include "backends/cuda/transfer.h"
#include "base/log.h"
#include "base/math.h"
#include "base/settings.h"
#include "graph/communicator.h"

namespace skerry::cuda {
namespace {

GraphLifecycle::Log graph_log() {
  if (!settings().cuda_graph_debug) return {};
  static std::atomic<int> plans = 0;
  return [plan = ++plans](std::string_view event) {
    write_log(LogLevel::debug, "CUDA graph of plan {}: {}", fmt::make_format_args(plan, event));
  };
}

// The limit belongs to the kernel and not to a launch, so it is raised as far as it goes.
void allow_all_shared_memory(const void* kernel, const Card& card) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  const int most = card.shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes == most) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), "reserving shared memory");
}

// A graph cannot hold a collective that the host carries out.
bool waits_for_the_host(const Step& step) {
  const auto* collective = std::get_if<CollectiveStep>(&step);
  return collective != nullptr && !collective->communicator->is_queued();
}

// Copies all of a region but these parts.
std::vector<Transfer::Copy> all_but(std::vector<Relay::Bytes> parts, std::byte* to, const std::byte* from,
                                    size_t size) {
  std::ranges::sort(parts, {}, &Relay::Bytes::offset);
  parts.push_back({size, 0});
  std::vector<Transfer::Copy> copies;
  size_t at = 0;
  for (const auto& [offset, bytes] : parts) {
    if (offset > at) copies.push_back({to + at, from + at, offset - at});
    at = offset + round_up(bytes, kTensorAlignment);
  }
  return copies;
}

// Lets one GPU read another's memory, if it can.
bool open_peer(const Context& reader, int other) {
  int possible = 0;
  check(cudaDeviceCanAccessPeer(&possible, reader.index(), other), "querying the GPU");
  if (possible == 0) return false;
  reader.activate();
  const cudaError_t status = cudaDeviceEnablePeerAccess(other, 0);
  if (status != cudaErrorPeerAccessAlreadyEnabled) check(status, "joining two GPUs");
  cudaGetLastError();
  return true;
}

// A region's memory, on both sides of the bus.
struct Mirror {
  explicit Mirror(size_t bytes)
      : host(allocate_on_host(bytes)), card(allocate_on_device(bytes, "a plan's inputs or outputs")) {}

  std::shared_ptr<std::byte> host, card;
};

class CudaProgram final : public Program, public Relay, GraphDriver {
 public:
  CudaProgram(const Schedule& schedule, std::shared_ptr<Context> context, std::shared_ptr<Lanes> lanes,
              const LentRegions& lent)
      : context_(std::move(context)),
        schedule_(schedule),
        supply_(
            schedule_, std::move(lanes), [this](const Operand& operand) { return locate(operand); }, stream()),
        inputs_(lent.inputs ? static_cast<const CudaProgram*>(lent.inputs)->inputs_ : Mirror(schedule.input_bytes)),
        outputs_(lent.outputs ? static_cast<const CudaProgram*>(lent.outputs)->outputs_
                              : Mirror(schedule.output_bytes)),
        // Streaming takes far longer than any launches.
        lifecycle_(!settings().cuda_disable_graphs && !supply_.sends_whole_matrices() &&
                       std::ranges::none_of(schedule.steps, waits_for_the_host),
                   graph_log()) {
    plan_transfers({}, {}, false);
    const Lowering sizes(schedule_, *context_, {});
    scratch_bytes_ = workspace_offset() + sizes.workspace_bytes();
    tables_ = allocate_on_device(sizes.tables().size(), "a plan's tables");
    for (const Launch& launch : sizes.launches()) {
      if (launch.shape.shared_bytes > 0) allow_all_shared_memory(launch.kernel, context_->card());
    }
    follow_scratch();
  }

  std::span<std::byte> inputs() override { return {inputs_.host.get(), schedule_.input_bytes}; }
  std::span<const std::byte> outputs() override { return {outputs_.host.get(), schedule_.output_bytes}; }

  bool reaches(const Relay& other) const override {
    const auto* peer = dynamic_cast<const CudaProgram*>(&other);
    if (peer == nullptr) return false;
    const int gpu = peer->context_->index();
    return gpu == context_->index() || (settings().cuda_p2p && open_peer(*context_, gpu));
  }

  void connect(std::span<const Link> links, std::span<const Bytes> kept) override {
    context_->activate();
    plan_transfers(links, kept, !settings().cuda_no_pinned);
    // The host works on its own experts while the card reads the others.
    const std::optional<size_t> first = supply_.first_shared_step();
    if (!first) return;
    for (const Step& step : std::span(schedule_.steps).subspan(*first)) {
      for (const Operand* out : operands(step).outputs) {
        if (out->region == Region::outputs && std::ranges::count(kept, out->offset, &Bytes::offset) == 0) return;
      }
    }
    hand_over_step_ = first;
    handed_over_ = create_event();
  }

  void run() override {
    const std::scoped_lock turn(context_->turns());
    context_->activate();
    lifecycle_.run(*this, follow_scratch());
    hand_over_step_ ? check(cudaEventSynchronize(handed_over_.get()), "running a plan") : finish();
  }

  std::vector<double> profile() override {
    run();
    const std::scoped_lock turn(context_->turns());
    const size_t steps = schedule_.steps.size();
    const DeviceMemory device_times = allocate_on_device((steps + 1) * sizeof(uint64_t), "a profile");
    const std::vector<Launch> launches = lower(scratch_, reinterpret_cast<uint64_t*>(device_times.get()));
    check(cudaMemsetAsync(device_times.get(), 0, (steps + 1) * sizeof(uint64_t), stream()), "profiling");
    std::vector<Event> events(launches.size() + 1);
    std::ranges::generate(events, create_event);
    // An untimed run goes first, so that the host is queueing launches ahead of the card.
    launch_plainly();
    start_all(launches, events);
    check(cudaEventRecord(events.back().get(), stream()), "profiling");
    finish();

    std::vector<double> seconds(steps);
    std::vector<uint64_t> times(steps + 1);
    copy(times.data(), device_times.get(), times.size() * sizeof(uint64_t));
    finish();
    for (size_t i = 0; i < launches.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()), "profiling");
      // A launch's first step gets all of its time that the later ones do not.
      double& first = seconds[launches[i].first_step] += milliseconds * 1e-3;
      for (size_t step = launches[i].first_step + 1; step < launches[i].first_step + launches[i].steps; ++step) {
        // Routing has no time apart from its experts'.
        if (times[step] == 0) times[step] = times[step - 1];
        if (times[step - 1] == 0) continue;
        seconds[step] = static_cast<double>(times[step] - times[step - 1]) * 1e-9;
        first -= seconds[step];
      }
    }
    return seconds;
  }

 private:
  cudaStream_t stream() const { return context_->stream(); }
  size_t workspace_offset() const { return round_up(schedule_.scratch_bytes, kTensorAlignment); }
  void finish() const { check(cudaStreamSynchronize(stream()), "running a plan"); }

  void copy(void* to, const void* from, size_t bytes) const {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copying");
  }

  const std::byte* locate(const Operand& operand) const {
    const Region region = operand.region;
    return (region == Region::inputs    ? inputs_.card.get()
            : region == Region::outputs ? outputs_.card.get()
                                        : scratch_) +
           operand.offset;
  }

  void hand_over() const {
    outward_.queue(stream());
    cudaStreamCaptureStatus status{};
    check(cudaStreamIsCapturing(stream(), &status), "running a plan");
    const unsigned flags = status == cudaStreamCaptureStatusNone ? cudaEventRecordDefault : cudaEventRecordExternal;
    check(cudaEventRecordWithFlags(handed_over_.get(), stream(), flags), "running a plan");
  }

  void plan_transfers(std::span<const Link> links, std::span<const Bytes> kept, bool by_kernel) {
    std::vector<Bytes> linked;
    for (const Link& link : links) linked.push_back(link.to);
    std::vector<Transfer::Copy> copies = all_but(linked, inputs_.card.get(), inputs_.host.get(), schedule_.input_bytes);
    for (const auto& [from, region, offset, to] : links) {
      const auto& peer = static_cast<const CudaProgram&>(*from);
      copies.push_back({inputs_.card.get() + to.offset,
                        (region == Region::inputs ? peer.inputs_ : peer.outputs_).card.get() + offset,
                        round_up(to.size, kTensorAlignment)});
    }
    inward_ = {std::move(copies), by_kernel, stream()};
    outward_ = {all_but({kept.begin(), kept.end()}, outputs_.host.get(), outputs_.card.get(), schedule_.output_bytes),
                by_kernel, stream()};
  }

  std::vector<Launch> lower(std::byte* scratch, uint64_t* step_times) const {
    const Lowering lowering(
        schedule_, *context_,
        {inputs_.card.get(), outputs_.card.get(), scratch, scratch + workspace_offset(), tables_.get(), step_times});
    copy(tables_.get(), lowering.tables().data(), lowering.tables().size());
    finish();
    return lowering.launches();
  }

  // A larger plan may have moved the shared scratch memory since the last run.
  bool follow_scratch() {
    std::byte* scratch = context_->scratch(std::max<size_t>(scratch_bytes_, 1));
    if (scratch == scratch_) return false;
    launches_ = lower(scratch, nullptr);
    scratch_ = scratch;
    return true;
  }

  // Another rank may be on this card, and needs a turn with it to get as far.
  void exchange(const Launch& launch) const {
    const auto run = [&] { run_collective(*launch.collective, launch.in, launch.out, stream()); };
    if (launch.collective->communicator->is_queued()) return run();
    finish();
    context_->turns().unlock();
    const std::unique_ptr<std::mutex, void (*)(std::mutex*)> retake(&context_->turns(),
                                                                    [](auto* turns) { turns->lock(); });
    run();
  }

  void start(const Launch& launch, bool early) const {
    if (launch.collective != nullptr) return exchange(launch);
    std::array<cudaLaunchAttribute, 3> attributes{};
    unsigned count = 0;
    if (launch.shape.cooperative) {
      attributes[count].id = cudaLaunchAttributeCooperative;
      attributes[count++].val.cooperative = 1;
    }
    if (launch.shape.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {static_cast<unsigned>(launch.shape.cluster), 1, 1};
    }
    if (early && context_->card().code_version >= 90) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    const cudaLaunchConfig_t config{
        launch.shape.grid, launch.shape.block, static_cast<size_t>(launch.shape.shared_bytes),
        stream(),          attributes.data(),  count};
    void* argument = const_cast<std::byte*>(launch.argument.data());
    check(cudaLaunchKernelExC(&config, launch.kernel, &argument), "launching a kernel");
  }

  // Kernels read their inputs and weights before they wait for the one before, so none starts early after a copy.
  void start_all(std::span<const Launch> launches, std::span<const Event> marks = {}) {
    supply_.begin();
    for (size_t i = 0; i < launches.size(); ++i) {
      if (!marks.empty()) check(cudaEventRecord(marks[i].get(), stream()), "profiling");
      const Launch& launch = launches[i];
      const bool begins_step = i == 0 || launches[i - 1].first_step != launch.first_step;
      if (begins_step && launch.first_step == hand_over_step_) hand_over();
      const bool delivered = begins_step && supply_.deliver(launch.first_step, launch.steps);
      start(launch, i > 0 && !delivered && launches[i - 1].collective == nullptr);
    }
  }

  void launch_plainly() override {
    inward_.queue(stream());
    start_all(launches_);
    if (!hand_over_step_) outward_.queue(stream());
  }

  // Null if the launches cannot be captured.
  Owned<cudaGraph_t, cudaGraphDestroy> record() {
    cudaGraph_t graph = nullptr;
    if (!succeeded(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed))) return nullptr;
    bool complete = true;
    try {
      launch_plainly();
    } catch (const Error&) {
      complete = false;  // a real fault shows again when the launches run plainly
    }
    complete &= succeeded(cudaStreamEndCapture(stream(), &graph));
    Owned<cudaGraph_t, cudaGraphDestroy> owned(graph);
    return complete ? std::move(owned) : nullptr;
  }

  bool capture() override {
    const auto graph = record();
    cudaGraphExec_t executable = nullptr;
    if (!graph || !succeeded(cudaGraphInstantiate(&executable, graph.get()))) return false;
    graph_.reset(executable);
    return true;
  }

  bool update() override {
    const auto graph = record();
    cudaGraphExecUpdateResultInfo result{};
    return graph && succeeded(cudaGraphExecUpdate(graph_.get(), graph.get(), &result));
  }

  void replay() override { check(cudaGraphLaunch(graph_.get(), stream()), "launching a graph"); }
  void discard() override { graph_.reset(); }

  static bool succeeded(cudaError_t status) {
    if (status != cudaSuccess) cudaGetLastError();
    return status == cudaSuccess;
  }

  std::shared_ptr<Context> context_;
  Schedule schedule_;
  Supply supply_;
  Transfer inward_, outward_;
  std::optional<size_t> hand_over_step_;  // before which the host gets its outputs, and run() returns
  Event handed_over_;
  Mirror inputs_, outputs_;
  DeviceMemory tables_;
  std::byte* scratch_ = nullptr;
  size_t scratch_bytes_ = 0;
  std::vector<Launch> launches_;
  GraphLifecycle lifecycle_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph_;
};

}  // namespace

std::unique_ptr<Program> compile_program(const Schedule& schedule, std::shared_ptr<Context> context,
                                         std::shared_ptr<Lanes> lanes, const LentRegions& lent) {
  context->activate();
  return std::make_unique<CudaProgram>(schedule, std::move(context), std::move(lanes), lent);
}

}  // namespace skerry::cuda
