// A model builds the graph of one step. It names no device and loads nothing.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "files/model_file.h"
#include "graph/ops.h"

namespace skerry {

class Drafter;

using Weight = std::shared_ptr<Variable>;

// Keys and values for each position. A window of 0 keeps them all.
struct AttentionState {
  int64_t heads = 0, head_size = 0;
  int32_t window = 0;
  bool always_f16 = false;  // whatever types the user gives the cache
};

// A delta net's state, and the latest inputs of its convolution.
struct DeltaNetState {
  int64_t heads = 0, size = 0, key_size = 0;
  int64_t channels = 0, taps = 0;
};

// Something that a model remembers of each sequence. Layers refer to states by index, so several may share one.
using StateSpec = std::variant<AttentionState, DeltaNetState>;

// Values that the host finds for a token. `find` gets its sequence up to and including it.
struct Lookup {
  int64_t width = 0;  // 0 where there are none
  std::function<void(std::span<const int32_t> tokens, std::span<float> values)> find;
};

struct ModelSpec {
  int vocabulary = 0;
  int context = 0;               // the length that it was trained for
  bool context_is_hard = false;  // later positions have no meaning at all
  int usual_context = 0;         // what to take where none is asked for
  int64_t width = 0;
  bool bidirectional = false;  // every token sees its whole text, which must therefore run in one step
  std::vector<StateSpec> states;
  std::vector<Weight> weights;
  Lookup lookup;
  int blocks = 0;                 // that have weights
  std::vector<int> state_layers;  // the block that each state belongs to
  int64_t experts_used = 1;       // by a token in a layer, if there are experts

  bool is_recurrent() const;
};

// N for a tensor named blk.N.anything.
std::optional<int> block_of(std::string_view tensor);

// A window may have pages of its own, and so another table than the batch's.
struct AttentionCache {
  PagedCache pages;
  Tensor page_table;
};

// The inputs of one step.
struct Batch {
  Tensor tokens;  // I32 [tokens]
  PagedBatch paged;
  std::vector<std::variant<AttentionCache, RecurrentState>> states;  // as ModelSpec lists them
  Tensor wanted;    // I32 [rows]: the tokens whose logits are wanted; absent for all
  Tensor segments;  // I32 [tokens], for a bidirectional model: 0 in a pair's first text, 1 in its second
  // [tokens, width], optional: the rows that stand in for the negative tokens, and zeros for the others
  Tensor embedded;
  Tensor looked_up;  // [tokens, the Lookup's width], if the model has one
  // Optional: it is told of each delta net as that is added.
  std::function<void(const DeltaNetInputs&, const DeltaNetWeights&, const RecurrentState&)> on_delta_net;

  Tensor use(const Weight& weight) const { return tokens.graph().variable(weight); }
  Tensor keep_wanted(const Tensor& x) const { return wanted ? get_rows(x, wanted) : x; }
};

// The planner leaves out whichever is not used.
struct Prediction {
  Tensor hidden;        // [wanted rows, width]: what the last norm gives, from which embeddings are pooled
  Tensor logits;        // [wanted rows, vocabulary]
  Tensor every_hidden;  // [tokens, width], from a model whose drafter is a head
};

class Model {
 public:
  virtual ~Model() = default;

  virtual Prediction predict(const Batch& batch) const = 0;
  virtual const Drafter* drafter() const { return nullptr; }

  const ModelSpec& spec() const { return spec_; }

 protected:
  friend std::unique_ptr<Model> read_model(const ModelFile& file, bool with_head);

  ModelSpec spec_;
};

// Any fault in the file's description of its model is an Error that names the file. `with_head` makes a drafter
// of the head that predicts further tokens, if there is one.
std::unique_ptr<Model> read_model(const ModelFile& file, bool with_head = false);

}  // namespace skerry
