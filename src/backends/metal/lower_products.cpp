// The steps that read weights. A matmul is lowered as an expert matmul with no experts.
#include <map>

#include "backends/metal/lowering.h"
#include "base/math.h"

namespace skerry::metal {
namespace {

using msl::kThreads;
using msl::kTile;

// Up to these, reading the weights again costs less than a tile that is mostly empty.
constexpr int64_t kMaxMatvecTokens = 8, kMaxMatvecItemsPerExpert = 2;
constexpr int kMatvecTokens = 4;

msl::Gate gate_of(const std::optional<MapOp>& gate) {
  if (!gate) return msl::Gate::none;
  if (std::holds_alternative<portable::Silu>(*gate) || std::holds_alternative<portable::Swiglu>(*gate))
    return msl::Gate::silu;
  if (std::holds_alternative<portable::SwigluClamped>(*gate)) return msl::Gate::clamped;
  require(std::holds_alternative<portable::GeluTanh>(*gate) || std::holds_alternative<portable::GegluTanh>(*gate),
          "metal cannot fuse {} as a gate", op_name(*gate));
  return msl::Gate::gelu_tanh;
}

// The parts of one MatmulStep go through one of these, and so share their converted activations.
class Products {
 public:
  explicit Products(Lowering& lowering) : lowering_(lowering) {}

  void add(const ExpertsStep& step) {
    const ExpertsStep::Part &first = step.parts[0], second = step.gate ? step.parts[1] : ExpertsStep::Part{};
    const int64_t tokens = step.x.shape[0], used = step.choices ? step.choices.shape[1] : 1, columns = step.x.shape[-1];
    arguments_ = {.row_bytes = static_cast<int64_t>(byte_size(first.weights.type, columns)),
                  .rows = narrow(first.weights.shape[-2]),
                  .columns = narrow(columns),
                  .items = narrow(tokens * used),
                  .experts = step.choices ? narrow(first.weights.shape[0]) : 0,
                  .used = narrow(used),
                  .x_per_item = step.x.shape.rank() == 3,
                  .has_norm = flag(step.norm.weight),
                  .has_bias = flag(first.bias),
                  .has_second_bias = flag(second.bias),
                  .has_shares = flag(step.shares),
                  .has_residual = flag(step.residual),
                  .epsilon = step.norm.epsilon,
                  .gate = gate_of(step.gate)};
    if (arguments_.gate == msl::Gate::clamped) arguments_.clamped = std::get<portable::SwigluClamped>(*step.gate);
    matrices_ = {lowering_(first.weights), lowering_(second.weights), lowering_(first.bias), lowering_(second.bias)};
    const bool few = tokens <= kMaxMatvecTokens || arguments_.items <= kMaxMatvecItemsPerExpert * arguments_.experts;
    few ? add_matvec(step) : add_tiles(step);
  }

 private:
  struct Tiled {
    Kernel kernel;
    Type weight, activation;  // as operands
  };

  struct Converted {
    Binding activations, factors;
  };

  std::vector<Binding> after_matrices(std::initializer_list<Binding> others) const {
    std::vector<Binding> all = matrices_;
    all.insert(all.end(), others);
    return all;
  }

  // With a gate, half of the rows that are worked on together are the second matrix's.
  int64_t row_groups(int rows_together) const {
    return divide_up(arguments_.rows, arguments_.gate == msl::Gate::none ? rows_together : rows_together / 2);
  }

  void add_matvec(const ExpertsStep& step) {
    const int together = step.choices || arguments_.items == 1 ? 1 : kMatvecTokens;
    const Kernel kernel{"matvec",
                        {{"FORMAT", format_name(step.parts[0].weights.type)}, {"TOKENS", std::to_string(together)}}};
    const Grid grid{row_groups(msl::kSimdgroups * msl::kMatvecRows), divide_up(step.out.shape.rows(), together)};
    lowering_.launch(kernel, {grid}, arguments_,
                     after_matrices({lowering_(step.x), lowering_(step.norm.weight), lowering_(step.choices),
                                     lowering_(step.shares), lowering_(step.residual), written(lowering_(step.out))}));
  }

  Tiled choose_kernel(Type format) const {
    const auto tiled = [&](Type weight, Type activation, bool tensors) -> Tiled {
      return {{"matmul",
               {{"FORMAT", format_name(format)},
                {"WEIGHT", operand_name(weight)},
                {"ACTIVATION", operand_name(activation)},
                {"TENSORS", tensors ? "1" : "0"}},
               tensors ? Language::metal4 : Language::metal3_2},
              weight,
              activation};
    };
    // Against bf16 weights too, scaled halves keep three more bits of the activations than bfloats would.
    Context& context = lowering_.context();
    const Type weight = format == Type::F32 || format == Type::BF16 ? format : Type::F16;
    const Type activation = context.options.tensor_activations.value_or(weight == Type::F32 ? Type::F32 : Type::F16);
    if (weight == Type::BF16 || activation == Type::BF16 ? context.abilities.bfloat_tensors
                                                         : context.abilities.tensors) {
      Tiled with_tensors = tiled(weight, activation, true);
      if (context.pipelines.get_optional(with_tensors.kernel, kThreads) != nullptr) return with_tensors;
    }
    const Type both = weight == Type::F16 ? Type::F16 : Type::F32;
    return tiled(both, both, false);
  }

  Converted convert(const ExpertsStep& step, Type type, const Binding& order) {
    if (const auto known = converted_.find(type); known != converted_.end()) return known->second;
    const int64_t rows = int64_t{arguments_.items} + kTile;  // a tile may start at any item
    const Converted converted{lowering_.workspace(rows * round_up(arguments_.columns, kTile), byte_size(type, 1)),
                              lowering_.workspace(arguments_.items)};
    lowering_.launch({"convert_items", {{"ACTIVATION", operand_name(type)}}},
                     {{divide_up(arguments_.items, msl::kSimdgroups)}}, arguments_,
                     {lowering_(step.x), lowering_(step.norm.weight), order, written(converted.activations),
                      written(converted.factors)});
    return converted_[type] = converted;
  }

  void add_tiles(const ExpertsStep& step) {
    int64_t tile_count = divide_up(arguments_.items, kTile);
    Binding order, tiles;
    if (step.choices) {
      tile_count = arguments_.items / kTile + arguments_.experts + 1;
      order = lowering_.workspace(arguments_.items);
      tiles = lowering_.workspace(tile_count, sizeof(msl::ItemTile));
      lowering_.launch({"order_items"}, {{arguments_.experts + 1}, msl::kLanes}, arguments_,
                       {lowering_(step.choices), written(order), written(tiles)});
    }
    const Tiled tiled = choose_kernel(step.parts[0].weights.type);
    const Converted converted = convert(step, tiled.activation, order);

    const Binding out = lowering_(step.out), residual = lowering_(step.residual);
    const Binding results = step.shares ? lowering_.workspace(int64_t{arguments_.items} * arguments_.rows) : out;
    msl::MatmulArguments unmixed = arguments_;
    unmixed.has_residual = step.residual && !step.shares;
    const size_t shared_bytes = msl::tile_bytes(static_cast<int32_t>(byte_size(tiled.weight, 1)));
    lowering_.launch(tiled.kernel, {{row_groups(kTile), tile_count}, kThreads, shared_bytes}, unmixed,
                     after_matrices({converted.activations, converted.factors, order, tiles,
                                     step.shares ? Binding{} : residual, written(results)}));
    if (!step.shares) return;
    lowering_.launch({"mix_items"}, {{divide_up(arguments_.rows, kThreads), step.x.shape[0]}}, arguments_,
                     {results, lowering_(step.shares), residual, written(out)});
  }

  Lowering& lowering_;
  msl::MatmulArguments arguments_{};
  std::vector<Binding> matrices_;
  std::map<Type, Converted> converted_;
};

}  // namespace

void lower(const GetRowsStep& step, Lowering& lowering) {
  const int64_t columns = narrow(step.table.shape[1]), slices = divide_up(columns, msl::kSlice);
  const msl::GetRowsArguments arguments{static_cast<int64_t>(byte_size(step.table.type, columns)), step.table.shape[0],
                                        columns, slices};
  lowering.launch({"get_rows", {{"FORMAT", format_name(step.table.type)}}},
                  {{step.indices.shape[0], divide_up(slices, kThreads)}}, arguments,
                  {lowering(step.table), lowering(step.indices), written(lowering(step.out))});
}

void lower(const MatmulStep& step, Lowering& lowering) {
  Products products(lowering);
  for (const MatmulStep::Part& part : step.parts) {
    if (!part.out) continue;
    ExpertsStep one{.x = step.x,
                    .norm = step.norm,
                    .parts = {{part.weights, part.bias}},
                    .gate = step.gate,
                    .residual = step.residual,
                    .out = part.out};
    if (step.gate) one.parts.push_back({step.parts[1].weights, step.parts[1].bias});
    products.add(one);
  }
}

void lower(const ExpertsStep& step, Lowering& lowering) { Products(lowering).add(step); }

}  // namespace skerry::metal
