// How the host divides a matvec among blocks.
#pragma once

#include <algorithm>
#include <utility>

#include "backends/cuda/chain/integer_product.cuh"
#include "backends/cuda/chain/problem.cuh"
#include "base/math.h"

namespace skerry::cuda {

inline MatvecArea area_of(const Matvec& m, int chunk_columns) {
  const MatmulInput& input = m.input;
  constexpr int kHalfTheBanks = 64;
  const int factors = chunk_columns / MatvecArea::kStripColumns * kTokenSlots * sizeof(float);
  const int terms = chunk_columns / kSpanColumns * IntegerActivations::kSpanTerms * sizeof(IntegerActivations::Term);
  MatvecArea area{.squares = std::max(factors, input.tokens == 1 ? terms : 0)};
  area.token_strips = input.norm_weight == nullptr ? 0 : round_up(chunk_columns / MatvecArea::kStripColumns, 4);
  area.sums = area.squares + input.tokens * area.token_strips * 4;
  area.halves = round_up(area.sums + MatvecArea::kSlots * input.tokens * kTileRows * 4, 128) + m.grids.bytes;
  area.token_bytes = 2 * chunk_columns + kHalfTheBanks;
  return area;
}

inline int area_bytes(const MatvecArea& area, int tokens) { return area.halves + tokens * area.token_bytes; }

// A few long tiles, such as a router's, would each hold up one block for longer than it takes to join four.
inline int least_chunks(const Matvec& m) {
  constexpr int kChunks = 4, kLongTileBytes = 96 << 10;
  const PackedMatrix& matrix = m.outputs.parts[0].weights;
  const bool few = m.outputs.count == 1 && matrix.tiles() * kChunks <= m.experts.token_blocks.value;
  return few && m.experts.kind == ChosenExperts::Kind::none && matrix.tile_bytes >= kLongTileBytes ? kChunks : 1;
}

// Activations get the shared memory that they need up to a share of it, and are otherwise taken in even chunks.
// Grids come on top of that, unless it is all that the rings leave.
inline int chunk_columns(const Matvec& m, const Card& card) {
  const MatmulInput& input = m.input;
  constexpr int kLeastRings = 72 << 10;  // two groups of tokens gain more from whole rows than from long rings
  const int percent = input.tokens <= 2 ? 17 : input.tokens <= 4 ? 20 : 36;
  const int budget =
      input.tokens > kGroupTokens ? card.shared_bytes - kLeastRings : card.shared_bytes * percent / 100 + m.grids.bytes;
  const int strips = divide_up(input.columns, MatvecArea::kStripColumns);
  for (int chunks = least_chunks(m);; ++chunks) {
    const int columns = divide_up(strips, chunks) * MatvecArea::kStripColumns;
    if (area_bytes(area_of(m, columns), input.tokens) <= budget) return columns;
  }
}

// Deals teams to the parts so that the slowest has the least to read.
inline void deal_teams(Matvec& m, int parts, int teams) {
  std::vector<int> counts(parts, 1);
  const auto tiles = [&](int i) { return m.outputs.parts[i].weights.tiles(); };
  const auto load = [&](int i) {
    return int64_t{divide_up(tiles(i), counts[i])} * m.outputs.parts[i].weights.tile_bytes;
  };
  for (int dealt = parts; dealt < teams; ++dealt) {
    int slowest = 0;
    for (int i = 1; i < parts; ++i) slowest = load(i) > load(slowest) ? i : slowest;
    ++counts[slowest];
  }
  for (int i = 0, end = 0; i < parts; ++i) {
    m.parts[i].end_team = end += counts[i];
    m.parts[i].team_tiles = tiles(i) / counts[i];
    m.parts[i].teams_with_more = tiles(i) % counts[i];
  }
}

// With fewer tokens, waiting for a twin costs what it saves. And one with no tiles would not take part.
inline void deal_blocks(Matvec& m, int parts, const Card& card) {
  constexpr int kLeastTwinTokens = 4;
  const int blocks = m.experts.token_blocks.value, twinned_teams = blocks / 2 / m.chunks.value * 2;
  if (card.code_version == 90 && m.input.tokens >= kLeastTwinTokens && blocks % 2 == 0 && twinned_teams >= parts) {
    deal_teams(m, parts, twinned_teams);
    m.twins = std::all_of(m.parts, m.parts + parts, [](const Matvec::Part& part) { return part.team_tiles > 0; });
  }
  if (m.twins == 0) deal_teams(m, parts, blocks / m.chunks.value);
}

// Copies that a whole warp must make cost more each, and so take more at once where the rings allow.
inline int piece_bytes(const Card& card) {
  return card.code_version >= 90 ? 2900 : std::min(4700, card.shared_bytes / 32);
}

// Its input, outputs and experts are set.
inline void divide_work(Matvec& m, const Card& card) {
  m.grids = Grids::of(m.outputs);
  m.chunk_columns = chunk_columns(m, card);
  m.chunks = Divisor::of(divide_up(m.input.columns, m.chunk_columns));
  m.area = area_of(m, m.chunk_columns);
  const bool gated = m.outputs.gate != Gate::none, mixed = m.experts.kind == ChosenExperts::Kind::mixed;
  const int parts = gated ? 1 : m.outputs.count;
  // With no more rows than workers, a worker's share touches at most two. And a thread finishes four rows of a token.
  m.batch_tiles = std::min(gated ? kWorkers / 2 : kWorkers, kWorkerThreads / (kTileRows / 4) / m.input.tokens);
  int tiles = 0, sent = 0;
  for (int i = 0; i < parts; ++i) {
    const PackedMatrix& matrix = m.outputs.parts[i].weights;
    const Geometry geometry = geometry_of(matrix.type);
    Matvec::Part& part = m.parts[i];
    part.unit_bytes = geometry.unit_bytes();
    part.has_quads = visit_form(matrix.type, []<class Form>(Form) { return kHasQuads<Form>; });
    part.piece_units = mixed ? 1 : std::max(1, piece_bytes(card) / part.unit_bytes);  // never of two experts
    part.tile_units = matrix.tile_bytes / part.unit_bytes * (mixed ? m.experts.used : 1);
    part.chunk_units = m.chunk_columns / geometry.unit_columns();
    part.first_sent = std::exchange(sent, sent + m.input.tokens * matrix.rows);
    part.tiles_before = std::exchange(tiles, tiles + matrix.tiles());
  }
  deal_blocks(m, parts, card);
  m.partial_size = m.experts.tokens * tiles * (gated ? 2 : 1) * m.input.tokens * kTileRows + kTokenSlots;
}

inline Matvec matvec_of(const MatmulStep& step, const Lowering& lowering) {
  Matvec m{matmul_input(step.x, step.norm, lowering), matmul_outputs(step, lowering)};
  m.experts = {.tokens = 1, .token_blocks = Divisor::of(lowering.card().multiprocessors)};
  divide_work(m, lowering.card());
  return m;
}

inline Matvec matvec_of(const ExpertsStep& step, const Lowering& lowering) {
  Matvec m{matmul_input(step.x, step.norm, lowering), matmul_outputs(step, lowering)};
  const PackedMatrix expert = m.outputs.parts[0].weights;
  const int tokens = step.choices.shape[0], used = step.choices.shape[1];
  const int padded = round_up(m.input.columns, kSpanColumns);
  const bool mixed = static_cast<bool>(step.shares);
  m.experts = {.kind = mixed ? ChosenExperts::Kind::mixed : ChosenExperts::Kind::stacked,
               .tokens = tokens,
               .used = used,
               .token_blocks = Divisor::of(lowering.card().multiprocessors / tokens),
               .token_tiles = expert.tiles() * (mixed ? 1 : used),
               .token_columns = m.input.columns * (mixed ? used : 1),
               .expert_tiles = expert.tiles(),
               .extent = Divisor::of(mixed ? padded / geometry_of(expert.type).unit_columns() : expert.tiles()),
               .padded_vectors = Divisor::of(padded / 4),
               .vectors = m.input.columns / 4};
  m.input.tokens = 1;
  if (mixed) m.input.columns = used * padded;
  for (int i = 0; i < m.outputs.count; ++i) {
    m.experts.bias[i] = std::exchange(m.outputs.parts[i].bias, nullptr);
    m.outputs.parts[i].weights.rows = m.experts.token_tiles * kTileRows;
  }
  divide_work(m, lowering.card());
  m.outputs.parts[0].weights.rows *= tokens;
  return m;
}

}  // namespace skerry::cuda
