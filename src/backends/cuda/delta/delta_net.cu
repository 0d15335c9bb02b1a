// Decoding is one launch. Otherwise short runs go a token at a time, and long ones in chunks on the tensor cores.
#include "backends/cuda/delta/delta_net.h"
#include "backends/cuda/delta/learner.cuh"
#include "backends/cuda/delta/scan.cuh"

namespace skerry::cuda {
namespace {

constexpr int kLearnerThreads = 512, kPlanThreads = 1024, kRowThreads = 256;

// The longest run that is quicker without chunks.
constexpr int kShortRun = 16;

SKERRY_DEVICE void learn_run(const DeltaNet& p, const TokenRun& run, int head, bool keeps_history) {
  __shared__ LearnerShared shared;
  HeadLearner<kLearnerThreads> learner(p, run, head, shared);
  auto next = learner.read(run.first_token);
  for (int token = run.first_token, end = token + run.tokens; token < end; ++token) {
    const auto now = next;
    if (token + 1 < end) next = learner.read(token + 1);
    const float value = learner.learn(now);
    if (threadIdx.x < p.size) p.result(token, head)[threadIdx.x] = value;
  }
  learner.store_state();
  if (keeps_history) learner.store_history();
}

struct Decode {
  DeltaNet net;
  bool batch_is_input;  // and so was written before any kernel started
};

// A block for each token and head.
__global__ __launch_bounds__(kLearnerThreads) void decode(const __grid_constant__ Decode d) {
  const DeltaNet& p = d.net;
  const int token = blockIdx.x / p.heads, head = blockIdx.x % p.heads;
  TokenRun run{};
  if (d.batch_is_input) run = p.run_at(token);
  if (run.tokens > 0) prefetch_head<kLearnerThreads>(p, run, head, threadIdx.x);
  follow_previous_kernel();
  if (!d.batch_is_input) run = p.run_at(token);
  if (run.tokens > 0) {
    run.tokens = 1;  // for the compiler
    learn_run(p, run, head, true);
  } else if (threadIdx.x < p.size) {
    p.result(token, head)[threadIdx.x] = 0;
  }
}

// A block for each head, and for each sequence where runs have been listed, or else for each token. It also takes the
// spoilt heads of long runs.
__global__ __launch_bounds__(kLearnerThreads) void learn_short_runs(const __grid_constant__ Chunked c) {
  const DeltaNet& p = c.net;
  const int index = blockIdx.x / p.heads, head = blockIdx.x % p.heads;
  follow_previous_kernel();
  if (c.runs == nullptr && p.continues(index)) return;
  TokenRun run = c.runs == nullptr ? p.run_at(index) : c.runs[index];
  while (c.runs == nullptr && run.tokens > 0 && p.continues(index + run.tokens)) ++run.tokens;
  if (run.tokens > 0 && (run.tokens <= kShortRun || c.is_spoilt(index, head))) learn_run(p, run, head, false);
}

// One block lists each sequence's run, and the chunks of the long ones. Their order changes no result.
__global__ __launch_bounds__(kPlanThreads) void list_runs(const __grid_constant__ Chunked c) {
  const DeltaNet& p = c.net;
  __shared__ int listed;
  follow_previous_kernel();
  if (threadIdx.x == 0) listed = 0;
  for (int i = threadIdx.x; i < p.sequence_count; i += kPlanThreads) c.runs[i] = {}, c.first_chunks[i] = -1;
  for (int i = threadIdx.x; i < p.sequence_count * (p.key_heads + p.heads); i += kPlanThreads) c.spoilt[i] = false;
  __syncthreads();
  for (int token = threadIdx.x; token < p.tokens; token += kPlanThreads) {
    if (p.continues(token)) continue;
    if (const TokenRun run = p.run_at(token); run.tokens > 0) c.runs[p.sequences[token]] = run;
  }
  __syncthreads();
  for (int last = threadIdx.x; last < p.tokens; last += kPlanThreads) {
    if (!p.continues(last) || p.continues(last + 1) || p.run_at(last).tokens == 0) continue;
    const int sequence = p.sequences[last], tokens = last + 1 - c.runs[sequence].first_token;
    const int chunks = tokens > kShortRun ? divide_up(tokens, kChunk) : 0, first = atomicAdd(&listed, chunks);
    for (int i = 0; i < min(chunks, c.most_chunks - first); ++i) c.chunks[first + i] = {sequence, i * kChunk};
    if (chunks > 0 && first + chunks <= c.most_chunks) c.first_chunks[sequence] = first;
    c.runs[sequence].tokens = tokens;
  }
  __syncthreads();
  if (threadIdx.x == 0) *c.chunk_count = min(listed, c.most_chunks);
}

__global__ __launch_bounds__(kWarpgroupSize, 4) void convolve(const __grid_constant__ Chunked c) {
  const int parts = 2 * c.net.key_heads + c.net.heads;
  follow_previous_kernel();
  convolve_chunk(c, blockIdx.x / parts, blockIdx.x % parts);
}

__global__ __launch_bounds__(kWarpgroupSize, 3) void solve(const __grid_constant__ Chunked c) {
  follow_previous_kernel();
  ChunkSolver(c, blockIdx.x / c.net.heads, blockIdx.x % c.net.heads).run();
}

__global__ __launch_bounds__(kWarpgroupSize, 2) void scan(const __grid_constant__ Chunked c) {
  follow_previous_kernel();
  ChunkScanner(c, blockIdx.x / c.net.heads, blockIdx.x % c.net.heads, blockIdx.y * ChunkScanner::kRows).run();
}

// The norm and the gate, in place. A block for each chunk and head. What it makes of a spoilt one is later replaced.
__global__ __launch_bounds__(kRowThreads) void finish(const __grid_constant__ Chunked c) {
  constexpr int kTokens = kChunk * kWarpSize / kRowThreads;
  const DeltaNet& p = c.net;
  const int head = blockIdx.x % p.heads, element = 4 * lane_index(), row = warp_index() * kTokens;
  follow_previous_kernel();
  TokenRun run;
  int first;
  const int tokens = c.locate(blockIdx.x / p.heads, run, first) - row;
  if (tokens <= 0) return;
  const int count = element < p.size ? tokens : 0, token = run.first_token + first + row;
  const float4 weight = count > 0 ? load_vector(p.norm + element) : float4{};
  float4 y[kTokens] = {}, gate[kTokens] = {};
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    if (i < count) y[i] = load_vector(p.result(token + i, head) + element);
    if (i < count && p.gate.data != nullptr) gate[i] = load_vector(p.gate[token + i] + head * p.size + element);
  }
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    const float squares = warp_reduce(sum_of_squares(y[i]), Sum{});
    float4 value = y[i] * portable::delta_inverse_rms(squares, p.size, p.epsilon) * weight;
    if (p.gate.data != nullptr) value = value * apply(portable::Silu{}, gate[i]);
    if (i < count) store_vector(p.result(token + i, head) + element, value);
  }
}

// A block for each token, once all heads have read the history. Padding gets its zeros, and a run's last token writes
// what the next will need.
__global__ __launch_bounds__(kRowThreads) void close_runs(const __grid_constant__ DeltaNet p) {
  const int token = blockIdx.x;
  follow_previous_kernel();
  const TokenRun run = p.run_at(token);
  if (run.tokens == 0) {
    for (int i = 4 * threadIdx.x; i < p.heads * p.size; i += 4 * kRowThreads) store_vector(p.result(token, 0) + i, {});
  }
  if (run.tokens == 0 || p.continues(token + 1)) return;
  bool in_batch = true;
  for (int age = 0; age < min(p.taps - 1, run.position + 1); in_batch = in_batch && p.continues(token - age), ++age) {
    const float* from = in_batch ? p.x[token - age] : p.past(run.from, run.position - age);
    float* to = p.past(run.to, run.position - age);
#pragma unroll 8
    for (int i = 4 * threadIdx.x; i < p.channels; i += 4 * kRowThreads) store_vector(to + i, load_vector(from + i));
  }
}

void lower_long_runs(Chunked& c, Lowering& lowering) {
  const DeltaNet& p = c.net;
  const size_t chunks = p.tokens / kChunk + std::min(p.sequence_count, p.tokens / (kShortRun + 1));
  c.most_chunks = static_cast<int>(chunks);
  c.runs = lowering.workspace<TokenRun>(p.sequence_count);
  c.first_chunks = lowering.workspace<int>(p.sequence_count);
  c.chunks = lowering.workspace<Chunk>(chunks);
  c.chunk_count = lowering.workspace<int>(1);
  c.key_tiles = lowering.workspace<KeyTiles>(chunks * p.key_heads);
  c.head_tiles = lowering.workspace<HeadTiles>(chunks * p.heads);
  c.spoilt = lowering.workspace<bool>(static_cast<size_t>(p.sequence_count) * (p.key_heads + p.heads));
  c.gates = lowering.workspace<ChunkGates>(chunks * p.heads);

  static_assert(sizeof(ChunkScanner::Shared) <= 99 << 10, "the most that a block may have on some cards");
  const dim3 scans(p.sequence_count * p.heads, divide_up(p.size, ChunkScanner::kRows));
  lowering.launch(list_runs, {1, kPlanThreads}, c);
  lowering.launch(convolve, {dim3(chunks * (2 * p.key_heads + p.heads)), kWarpgroupSize}, c);
  lowering.launch(solve, {dim3(chunks * p.heads), kWarpgroupSize, sizeof(ChunkSolver::Shared)}, c);
  lowering.launch(scan, {scans, kWarpgroupSize, sizeof(ChunkScanner::Shared)}, c);
  lowering.launch(finish, {dim3(chunks * p.heads), kRowThreads}, c);
}

}  // namespace

void lower(const DeltaNetStep& step, Lowering& lowering) {
  const DeltaNet p = delta_net_of(step, lowering);
  if (step.single_tokens || p.tokens == 1) {
    const bool batch_is_input = step.positions.region == Region::inputs && step.sequences.region == Region::inputs &&
                                step.slots.region == Region::inputs;
    lowering.launch(decode, {dim3(p.tokens * p.heads), kLearnerThreads}, Decode{p, batch_is_input});
    return;
  }
  Chunked c{.net = p};
  const bool lists_runs = p.tokens > kShortRun && p.sequence_count > 0;
  if (lists_runs) lower_long_runs(c, lowering);
  lowering.launch(learn_short_runs, {dim3((lists_runs ? p.sequence_count : p.tokens) * p.heads), kLearnerThreads}, c);
  lowering.launch(close_runs, {dim3(p.tokens), kRowThreads}, p);
}

}  // namespace skerry::cuda
