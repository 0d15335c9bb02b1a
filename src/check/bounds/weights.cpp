// Spreads for the ops that read a matrix in any weight format.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/reference/products.h"
#include "base/math.h"
#include "check/bounds/error_model.h"

namespace skerry::check {
namespace {

// Variances are summed over runs of this many columns, at a small share of the matmul's own cost.
constexpr int64_t kRun = 32;

// For each run of a token's activations or of a row's weights. Their products give the output's variance.
struct Terms {
  double additive = 0;  // the mean variance of the activations; the sum of the squared weights
  double relative = 0;  // the sum of the squared activations; the largest variance of a product, for an activation of 1
};

// The largest term that a kernel meets as it unpacks weight i. A scale loses digits below f16's normal range.
template <class Format, class Form = typename Format::Form>
double largest_term(const std::byte* row, int64_t i) {
  typename Format::Block block;
  std::memcpy(&block, row + i / Form::kWeights * sizeof block, sizeof block);
  const portable::Scales s = Form::scales(Format::header(block), i % Form::kWeights / Form::kGroup);
  return std::max(std::abs(s.unit * s.scale), 0x1p-14f) * Form::kReach + std::abs(s.min_unit * s.min);
}

// Calls add(run, variance) for values that are rounded to steps, a group at a time.
template <class Step, class Add>
void round_groups(std::span<const float> values, int64_t group, const Step& step_of, const Add& add) {
  for (int64_t start = 0; group > 0 && start < std::ssize(values); start += group) {
    const int64_t count = std::min(group, std::ssize(values) - start);
    // Rounding to a step leaves an even error, whose variance is a twelfth of the step's square.
    const double variance = square(step_of(values.subspan(start, count))) / 12;
    for (int64_t i = start; i < start + count; i += kRun) add(i / kRun, variance);
  }
}

double int8_step(std::span<const float> group) {
  const auto [lowest, highest] = std::ranges::minmax(group);
  return std::max(-lowest, highest) / 127.0;
}

// It is the group's length that must fit, or else a dot could overflow.
double int16_step(std::span<const float> group) {
  const auto squared = [](double value) { return value * value; };
  return std::sqrt(std::transform_reduce(group.begin(), group.end(), 0.0, std::plus(), squared)) / INT16_MAX;
}

std::vector<Terms> weight_terms(const Operand& matrix, int64_t row, reference::Memory& values, double product_spread,
                                int64_t int16_group) {
  const int64_t columns = matrix.shape[1];
  std::vector<float> weights(columns);
  reference::unpack_row(matrix, row, values, weights);
  const std::byte* blocks = values.address(matrix) + row * byte_size(matrix.type, columns);

  std::vector<Terms> runs(divide_up(columns, kRun));
  const auto meet = [&](int64_t i, double term) {
    runs[i / kRun].relative = std::max(runs[i / kRun].relative, square(product_spread * term));
  };
  visit_format(matrix.type, [&]<class Format>(Format) {
    if constexpr (Format::Form::kQuantised) {
      for (int64_t i = 0; i < columns; i += std::min<int64_t>(Format::Form::kGroup, kRun)) {
        meet(i, largest_term<Format>(blocks, i));
      }
    } else {
      for (int64_t i = 0; i < columns; ++i) meet(i, weights[i]);
    }
  });
  for (int64_t start = 0; start < columns; start += kRun) {
    const float *first = &weights[start], *last = first + std::min(kRun, columns - start);
    runs[start / kRun].additive = std::transform_reduce(first, last, first, 0.0);
  }
  round_groups(weights, int16_group, int16_step, [&](int64_t run, double variance) { runs[run].relative += variance; });
  return runs;
}

std::vector<Terms> activation_terms(const Operand& x, int64_t token, Tracked memory, int64_t group, bool in_bytes) {
  const int64_t columns = x.shape[-1];
  const float* values = memory.values.at(x) + token * columns;
  std::vector<Terms> runs(divide_up(columns, kRun));
  for (int64_t i = 0; i < columns; ++i) {
    const int64_t run_length = std::min(kRun, columns - i / kRun * kRun);
    runs[i / kRun].additive += square(memory.spread(x, token * columns + i)) / run_length;
    runs[i / kRun].relative += square(values[i]);
  }
  // Weights that share a rounded scale err together, which shows where the activations do not cancel.
  for (int64_t start = 0; start < columns; start += kRun) {
    const double sum = std::accumulate(values + start, values + std::min(start + kRun, columns), 0.0);
    runs[start / kRun].relative += square(sum / 2);
  }
  round_groups(std::span(values, columns), group, in_bytes ? int8_step : int16_step,
               [&](int64_t run, double variance) { runs[run].additive += variance; });
  return runs;
}

// Earlier errors are partly a scaling of the whole token. That part adds up where a row of weights lines up with the
// token, as its own embedding does, so it is relative to the output.
double common_spread(const Operand& x, int64_t token, Tracked memory) {
  double variance = 0, energy = 0;
  for (int64_t i = token * x.shape[-1]; i < (token + 1) * x.shape[-1]; ++i) {
    variance += square(memory.spread(x, i));
    energy += square(memory.values.at(x)[i]);
  }
  return energy == 0 ? 0 : std::sqrt(variance / energy) / 2;
}

void follow_product(const reference::Product& product, Tracked memory, const Rounding& rounding) {
  const auto& [x, weights, out, pairs] = product;
  const int64_t tokens = std::ssize(pairs), rows = weights.shape[0];
  const bool quantised = info(weights.type).block_weights > 1;
  const int64_t group = weights.type == Type::F32 ? 0 : round_up<int64_t>(rounding.int8_group, kRun);
  const double half_spread = !rounding.half ? 0 : weights.type == Type::BF16 ? kBF16Spread : kF16Spread;
  const double product_spread = half_spread + sum_spread(weights.shape[1]);

  std::vector<std::vector<Terms>> activations(tokens);
  std::vector<double> common(tokens);
  for (int64_t token = 0; token < tokens; ++token) {
    activations[token] = activation_terms(x, pairs[token].x, memory, group, quantised);
    common[token] = common_spread(x, pairs[token].x, memory);
  }
  const auto variance = [](const Terms& w, const Terms& a) {
    return w.additive * a.additive + w.relative * a.relative;
  };
  const float* values = memory.values.at(out);
  float* spreads = memory.spreads.at(out);
  for (int64_t row = 0; row < rows; ++row) {
    const std::vector<Terms> w = weight_terms(weights, row, memory.values, product_spread, quantised ? 0 : group);
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t at = pairs[token].out * rows + row;
      const double shared = square(common[token] * values[at]);
      spreads[at] = std::sqrt(
          std::transform_reduce(w.begin(), w.end(), activations[token].begin(), shared, std::plus(), variance));
    }
  }
}

}  // namespace

void follow_matmul(const MatmulStep& step, Tracked memory, const Rounding& rounding) {
  follow_product(reference::product_of(step), memory, rounding);
}

void follow_experts(const ExpertsStep& step, Tracked memory, const Rounding& rounding) {
  std::fill_n(memory.spreads.at(step.out), step.out.shape.elements(), 0.0f);
  for (const reference::Product& product : reference::products_of(step, memory.values)) {
    follow_product(product, memory, rounding);
  }
}

void follow_get_rows(const GetRowsStep& step, Tracked memory) {
  const int64_t columns = step.table.shape[1];
  const float* values = memory.values.at(step.out);
  float* spreads = memory.spreads.at(step.out);
  for (int64_t i = 0; i < step.out.shape.elements(); ++i) {
    const int64_t row = memory.values.at<int32_t>(step.indices)[i / columns];
    const bool inside = row >= 0 && row < step.table.shape[0];
    spreads[i] =
        kF32Spread * std::abs(values[i]) + (inside ? memory.spread(step.table, row * columns + i % columns) : 0);
  }
}

}  // namespace skerry::check
