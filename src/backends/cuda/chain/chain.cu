#include <algorithm>
#include <cstdio>

#include "backends/cuda/chain/problem.cuh"
// TUNE begin
#define SKERRY_TRACING
namespace skerry::cuda {
__device__ uint64_t* trace_buffer;
#ifdef SKERRY_TRACING
#define SKERRY_TRACE(i)               \
  if (threadIdx.x == 0 && trace_base) \
  trace_base[(ChainShared::get().steps_finished * gridDim.x + blockIdx.x) * 4 + i] = nanoseconds()
#define trace_base (chain_.trace)
#else
#define SKERRY_TRACE(i)
#endif
}  // namespace skerry::cuda
// TUNE end
#include "backends/cuda/chain/matvec.cuh"
#include "backends/cuda/chain/streamer.cuh"

namespace skerry::cuda {
namespace {

using AttentionArea = TokenAttentionShared<kWorkers>;

// Makes all that the blocks wrote in the first `steps` steps visible.
SKERRY_DEVICE void wait_for_steps(const Chain& chain_, int steps) {
  if (threadIdx.x == 0 && steps > 0) {
    wait_until_at_least(chain_.arrivals, steps * gridDim.x);
    if (chain_.step_times != nullptr && blockIdx.x == 0) chain_.step_times[steps - 1] = nanoseconds();
  }
  SKERRY_TRACE(0);
  sync_first<kWorkerThreads>();
}

SKERRY_DEVICE void end_step(const Chain& chain_, int index) {
  const Chain& chain = chain_;
  sync_first<kWorkerThreads>();
  SKERRY_TRACE(3);
  if (threadIdx.x != 0) return;
  if (index + 1 < chain.count) {
    add_release(chain.arrivals);
    ChainShared::get().steps_finished = index + 1;
  } else if (atomicAdd(chain.arrivals, 1) == chain.count * gridDim.x - 1) {
    *chain.arrivals = 0;
    if (chain.step_times != nullptr) chain.step_times[index] = nanoseconds();
  }
}

template <int kSize>
SKERRY_DEVICE void attend(const Chain& chain, int index) {
  const TokenAttention& p = ChainShared::get().steps[index % kStepsAhead].attention;
  if (blockIdx.x >= p.slots()) return wait_for_steps(chain, index);
  for (int slot = blockIdx.x; slot < p.slots(); slot += gridDim.x) {
    TokenAttender<kSize, kWorkers> attender(p, *reinterpret_cast<AttentionArea*>(ChainShared::area()), slot);
    attender.prefetch();
    if (slot == blockIdx.x) wait_for_steps(chain, index);
    if (attender.has_work()) attender.template run<true>();
  }
}

__global__ __launch_bounds__(kWorkerThreads + kWarpSize, 1) void run_chain(const __grid_constant__ Chain chain) {
  ChainShared& shared = ChainShared::get();
  if (threadIdx.x < kWorkers * kPiecesAhead)
    shared.landed[threadIdx.x / kPiecesAhead][threadIdx.x % kPiecesAhead].init(kHasBulkCopy ? 1 : kWarpSize);
  if (threadIdx.x < kWorkers) shared.consumed[threadIdx.x] = 0;
  if (threadIdx.x == 0) shared.steps_described = 0, shared.steps_finished = 0;
  fence_async_shared();
  __syncthreads();

  const int worker = warp_index();
  if (worker == kWorkers) return Streamer(chain).run();
  RingCursor cursor;
  for (int index = 0; index < chain.count; ++index) {
    while (shared.steps_described <= index) {
    }
    __threadfence_block();
    const ChainStep& step = shared.steps[index % kStepsAhead];
    if (step.is_attention) {
      visit_head_size(step.attention.a.size, [&](auto size) { attend<size()>(chain, index); });
    } else {
      MatvecWorker(chain, step.matvec, worker, cursor).run([&] { wait_for_steps(chain, index); });
    }
    end_step(chain, index);
  }
}

int tune(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

// Activations get the shared memory that they need up to a share of it, and are otherwise taken in even chunks.
Matvec matvec_of(const MatmulStep& step, const Lowering& lowering) {
  const int kPieceBytes = tune("TUNE_PIECE", 2900);
  Matvec m{matmul_input(step, lowering), matmul_outputs(step, lowering)};
  for (int part = 0; part < (step.gate ? 1 : m.outputs.count); ++part) {
    const Geometry geometry = geometry_of(step.parts[part].weights.type);
    m.units[part] = {static_cast<int16_t>(geometry.unit_columns()), static_cast<int16_t>(geometry.unit_bytes()),
                     static_cast<int16_t>(std::max(1, kPieceBytes / geometry.unit_bytes()))};
    m.tiles += m.outputs.parts[part].weights.tiles();
  }
  const int budget = lowering.card().shared_bytes *
                     (m.input.tokens == 1   ? tune("TUNE_AREA", 15)
                      : m.input.tokens <= 4 ? 28
                                            : 36) /
                     100;
  const int strips = divide_up(m.input.columns, kStripColumns);
  for (int chunks = 1;; ++chunks) {
    m.chunk_columns = divide_up(strips, chunks) * kStripColumns;
    if (MatvecArea{m.input.tokens, m.chunk_columns}.bytes() <= budget) return m;
  }
}

}  // namespace

bool fits_chain(const Step& step) {
  if (const auto* matmul = std::get_if<MatmulStep>(&step))
    return matmul->x.shape[0] <= kChainTokens && matmul->x.shape[1] > 0 && has_aligned_input(*matmul);
  const auto* attention = std::get_if<AttentionStep>(&step);
  return attention != nullptr && attention->q.shape[0] <= kChainTokens;
}

void lower_chain(std::span<const Step> steps, Lowering& lowering) {
  const Card& card = lowering.card();
  std::vector<ChainStep> descriptions;
  size_t area_bytes = 0;
  for (const Step& step : steps) {
    ChainStep& description = descriptions.emplace_back(ChainStep{.matvec = {}});
    if (const auto* attention = std::get_if<AttentionStep>(&step)) {
      lowering.release_workspace();
      description.is_attention = true;
      description.attention = token_attention_of(
          *attention, card.multiprocessors / (attention->k.shape[0] * attention->k.shape[1]), lowering);
      const int heads = std::min(kBlockHeads, description.attention.a.heads / description.attention.a.kv_heads);
      area_bytes = std::max(area_bytes, offsetof(AttentionArea, sums) + heads * sizeof(AttentionArea::sums[0]));
    } else {
      description.matvec = matvec_of(std::get<MatmulStep>(step), lowering);
      area_bytes = std::max<size_t>(
          area_bytes, MatvecArea{description.matvec.input.tokens, description.matvec.chunk_columns}.bytes());
    }
  }

  Chain chain{lowering.table<ChainStep>(descriptions), lowering.counters() + Context::kCounters - 1,
              lowering.step_times()};
  chain.count = steps.size();
  chain.area_bytes = round_up(area_bytes, 128);
  chain.ring_bytes = (card.shared_bytes - sizeof(ChainShared) - chain.area_bytes) / kWorkers / 128 * 128;
  chain.pieces_in_flight = tune("TUNE_FLIGHT", 2);
#ifdef SKERRY_TRACING
  if (getenv("TUNE_TRACE") && steps.size() > 20) {
    static uint64_t* trace = nullptr;
    static int count, blocks;
    count = steps.size(), blocks = card.multiprocessors;
    if (!trace) {
      cudaMalloc(&trace, 1024 * 132 * 32);
      cudaMemset(trace, 0, 1024 * 132 * 32);
      atexit([] {
        std::vector<uint64_t> t(size_t(count) * blocks * 4);
        cudaMemcpy(t.data(), trace, t.size() * 8, cudaMemcpyDeviceToHost);
        FILE* f = fopen(getenv("TUNE_TRACE"), "wb");
        fwrite(t.data(), 8, t.size(), f);
        fclose(f);
      });
    }
    chain.trace = trace;
  }
#endif
  lowering.launch(run_chain, {dim3(card.multiprocessors), kWorkerThreads + kWarpSize, card.shared_bytes, true}, chain);
}

}  // namespace skerry::cuda
