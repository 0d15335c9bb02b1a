// The graph of one step, and the sizes that decide it.
#pragma once

#include <span>

#include "engine/cache.h"
#include "engine/draft_graph.h"

namespace skerry {

struct Chunk;

// Counts up to 16 stay as they are, and larger ones grow by at most an eighth.
int round_to_bucket(int count);

// The padded sizes of a step. Steps with the same bucket share a plan.
struct Bucket {
  int tokens = 0, sequences = 0;
  int rows = 0;                // of logits
  bool single_tokens = false;  // every sequence has one, as in decoding
  bool selects_rows = false;
  int adjustments = 0;  // for each row; 0 where nothing is drawn
  bool returns_logits = false;
  bool returns_hidden = false, embeds = false;
  bool masked = false;      // by grammars
  int alternatives = 0;     // the likeliest tokens of each row; 0 where no log-probabilities are wanted
  bool drafts = false;      // the drafter runs, and not the model
  bool rolls_back = false;  // recurrent state keeps only the drafted tokens that are accepted

  bool operator==(const Bucket&) const = default;

  static Bucket of(std::span<const Chunk> chunks);
  // Of a step in which each of the sequences draws a token.
  static Bucket drawing(int tokens, int sequences);
};

// The tensors that name a step's inputs and outputs. Those that the bucket does not need are absent.
struct StepTensors {
  StepTensors(Graph& graph, const Model& model, const Cache& cache, const Bucket& bucket);

  Batch batch;
  Tensor window_table, slots;
  Tensor sampling, adjustments, masks;
  Tensor logits, hidden, drawn;
  Tensor ranked, logprobs;  // [rows, 1 + alternatives]: the token that was drawn, and then the likeliest
  DraftTensors drafting;
};

}  // namespace skerry
