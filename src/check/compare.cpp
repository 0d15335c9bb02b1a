#include "check/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/reference/sample.h"
#include "check/bounds/error_model.h"
#include "check/bounds/sample.h"
#include "check/guarded_program.h"

namespace skerry::check {
namespace {

// Devices may flush subnormals, and round an exp that is about to underflow.
constexpr double kSmallestBound = 1e-30;

template <class T>
const T* values_of(const Stage::Result& result, const Expected& expected, const std::vector<std::byte>& outputs) {
  return reinterpret_cast<const T*>(outputs.data() + expected.unfused.host_places[result.output.node()].offset);
}

Shape coordinates(const Shape& shape, int64_t index) {
  Shape where = shape;
  for (int axis = shape.rank() - 1; axis >= 0; index /= shape[axis--]) where[axis] = index % shape[axis];
  return where;
}

// The box round the wrong elements points to the tile, token or head at fault.
template <class Describe>
void fail_if_any(const Stage::Result& result, const std::vector<int64_t>& wrong, const Describe& describe) {
  if (wrong.empty()) return;
  const Shape& shape = result.output.shape();
  Shape low = coordinates(shape, wrong[0]), high = low;
  for (const int64_t index : wrong) {
    const Shape where = coordinates(shape, index);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      low[axis] = std::min(low[axis], where[axis]);
      high[axis] = std::max(high[axis], where[axis]);
    }
  }
  std::string text = fmt::format("{} of {} wrong in {} {}, within {} to {}", wrong.size(), shape.elements(),
                                 result.name, shape, low, high);
  for (const int64_t index : std::span(wrong).first(std::min<size_t>(wrong.size(), 3))) {
    text += fmt::format("\nat {}: {}", coordinates(shape, index), describe(index));
  }
  throw Error(text);
}

double compare_values(const Stage::Result& result, const float* got, const float* wanted, const float* spreads) {
  const auto bound = [&](int64_t i) { return kSpreadsAllowed * spreads[i] + kSmallestBound; };
  const auto error = [&](int64_t i) { return std::abs(double{got[i]} - wanted[i]); };
  std::vector<int64_t> wrong;
  double worst = 0;
  for (int64_t i = 0, count = result.output.shape().elements(); i < count; ++i) {
    if (result.zeros == Zeros::same_sign && got[i] == wanted[i] && std::signbit(got[i]) != std::signbit(wanted[i])) {
      wrong.push_back(i);
    }
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double share = error(i) / bound(i);
    if (!(share <= 1) || !std::isfinite(bound(i))) wrong.push_back(i);
    worst = std::max(worst, share);
  }
  fail_if_any(result, wrong, [&](int64_t i) {
    if (got[i] == GuardedProgram::kMarker) return fmt::format("never written, expected {:.7g}", wanted[i]);
    return fmt::format(
        "got {:.7g}, expected {:.7g}: error {:.2g} against a bound of {:.2g} (the worst is {:.3g} bounds)", got[i],
        wanted[i], error(i), bound(i), worst);
  });
  return worst;
}

// Tokens are judged on the device's own logits where those are an output, since any error in them may change a draw.
// Any other integers must be exact.
void compare_integers(const Stage::Result& result, const Expected& expected, size_t run,
                      const std::vector<std::byte>& outputs) {
  reference::Memory memory = expected.runs[run].values;
  const int32_t* wanted = values_of<int32_t>(result, expected, expected.runs[run].values.outputs);
  memory.outputs = outputs;
  const int32_t* got = values_of<int32_t>(result, expected, memory.outputs);

  for (const Step& any : expected.unfused.schedule.steps) {
    const auto* step = std::get_if<SampleStep>(&any);
    if (step == nullptr || memory.at<int32_t>(step->out) != got) continue;
    std::vector<int64_t> wrong;
    for (int64_t row = 0; row < step->out.shape[0]; ++row) {
      const bool settled = step->logits.region == Region::inputs && got[row] == wanted[row];
      if (!settled && !could_draw(*step, memory, row, got[row])) wrong.push_back(row);
    }
    fail_if_any(result, wrong, [&](int64_t row) {
      const std::vector<float> logits = reference::adjusted_logits(*step, memory, row);
      const portable::SamplingRow options = memory.at<portable::SamplingRow>(step->options)[row];
      const int32_t right = reference::draw(logits, options);
      const float logit = got[row] >= 0 && got[row] < std::ssize(logits) ? logits[got[row]] : NAN;
      return fmt::format(
          "got token {} (logit {}), expected {} (logit {}); the lowest kept is {}; temperature {}, top_k {}, top_p {}, "
          "min_p {}",
          got[row], logit, right, logits[right], reference::lowest_kept(logits, options), options.temperature,
          options.top_k, options.top_p, options.min_p);
    });
    return;
  }

  std::vector<int64_t> wrong;
  for (int64_t i = 0, count = result.output.shape().elements(); i < count; ++i) {
    if (got[i] != wanted[i]) wrong.push_back(i);
  }
  fail_if_any(result, wrong, [&](int64_t i) { return fmt::format("got {}, expected {}", got[i], wanted[i]); });
}

}  // namespace

double compare_with_reference(const Stage& stage, const Expected& expected, size_t run,
                              const std::vector<std::byte>& outputs) {
  double worst = 0;
  for (const Stage::Result& result : stage.results) {
    if (result.output.shape().elements() == 0) continue;
    if (result.output.type() == Type::I32) {
      compare_integers(result, expected, run, outputs);
      continue;
    }
    const auto floats = [&](const std::vector<std::byte>& bytes) { return values_of<float>(result, expected, bytes); };
    const Expected::Run& wanted = expected.runs[run];
    worst =
        std::max(worst, compare_values(result, floats(outputs), floats(wanted.values.outputs), floats(wanted.spreads)));
  }
  return worst;
}

void compare_bits(const Stage& stage, const Expected& expected, const std::vector<std::byte>& first,
                  const std::vector<std::byte>& second) {
  for (const Stage::Result& result : stage.results) {
    const uint32_t *a = values_of<uint32_t>(result, expected, first),
                   *b = values_of<uint32_t>(result, expected, second);
    std::vector<int64_t> changed;
    for (int64_t i = 0, count = result.output.shape().elements(); i < count; ++i) {
      if (a[i] != b[i]) changed.push_back(i);
    }
    fail_if_any(result, changed, [&](int64_t i) {
      return fmt::format("the same run gave {} ({:#x}) and then {} ({:#x})", portable::bit_cast<float>(a[i]), a[i],
                         portable::bit_cast<float>(b[i]), b[i]);
    });
  }
}

}  // namespace skerry::check
