#include "backends/cuda/chain/dependencies.h"

#include "backends/cuda/chain/overlap.h"
#include "base/overloaded.h"

namespace skerry::cuda {
namespace {

using Operands = std::vector<const Operand*>;

std::optional<size_t> place_among(const std::vector<const Operand*>& outputs, const Operand& input) {
  size_t place = 0;
  for (const Operand* output : outputs) {
    if (output->region == input.region && output->offset <= input.offset && end_of(input) <= end_of(*output)) {
      return place + (input.offset - output->offset) / sizeof(float);
    }
    place += output->shape.elements();
  }
  return std::nullopt;
}

// What a link touches of the plan's own memory.
StepOperands<const Operand> touched(const Link& link, bool gets_mail) {
  StepOperands<const Operand> all = operands(*link.step);
  if (link.route != nullptr) {
    all.inputs.insert(all.inputs.end(), {&link.route->logits, &link.route->scales});
    all.outputs.insert(all.outputs.end(), {&link.route->choices, &link.route->shares});
  }
  for (const Operand* input : gets_mail ? link.mailable() : Operands()) std::erase(all.inputs, input);
  if (const auto* experts = std::get_if<ExpertsStep>(link.step)) {  // each block has its own copy of these
    std::erase(all.inputs, &experts->choices);
    std::erase(all.inputs, &experts->shares);
  }
  return all;
}

template <class Kind>
bool is(const Link& link) {
  return std::holds_alternative<Kind>(*link.step);
}

// Whether a block that writes anything has received all of the previous link's output by then.
bool receives_all(const Link& previous, const Link& link) {
  const Operand& input = *link.mailable().front();
  const bool reads_whole =
      is<MatmulStep>(link) || ((is<ExpertsStep>(link) || is<RowStep>(link)) && input.shape[0] == 1);
  return reads_whole && static_cast<size_t>(input.shape.elements()) == previous.mailed_elements();
}

std::optional<std::vector<size_t>> places_in_mail(const Link& previous, const Link& link) {
  // Attention steps would also share the block's record of its stretch.
  if (is<AttentionStep>(link) && is<AttentionStep>(previous)) return std::nullopt;

  const Operands mail = operands(*previous.step).outputs;
  const bool gets_mail = any_overlap(mail, link.mailable());
  const bool in_vectors = !is<AttentionStep>(link) && !is<DeltaNetStep>(link);
  std::vector<size_t> places;
  for (const Operand* input : gets_mail ? link.mailable() : Operands()) {
    const std::optional<size_t> place = place_among(mail, *input);
    if (!place || (in_vectors && *place % 4 != 0)) return std::nullopt;
    places.push_back(*place);
  }
  const StepOperands<const Operand> before = touched(previous, previous.gets_mail()), now = touched(link, gets_mail);
  if (any_overlap(before.outputs, now.inputs) || any_overlap(before.outputs, now.outputs)) return std::nullopt;

  // A block that has received all of the previous link's output knows that it has finished reading.
  const bool finished_reading = gets_mail && previous.route == nullptr && receives_all(previous, link);
  if (!finished_reading && any_overlap(now.outputs, before.inputs)) return std::nullopt;
  return places;
}

}  // namespace

Operands Link::mailable() const {
  if (route != nullptr) return {&route->logits};
  Operands inputs = std::visit(Overloaded{
                                   [](const MatmulStep& s) { return Operands{&s.x}; },
                                   [](const ExpertsStep& s) { return Operands{&s.x}; },
                                   [](const AttentionStep& s) { return Operands{&s.q, &s.k, &s.v}; },
                                   [](const DeltaNetStep& s) { return Operands{&s.x, &s.decay, &s.beta, &s.gate}; },
                                   [](const RowStep& s) { return Operands{&s.inputs.front()}; },
                                   [](const MapStep& s) { return Operands{&s.inputs.back()}; },
                                   [](const auto&) { return Operands{}; },
                               },
                               *step);
  std::erase_if(inputs, [](const Operand* input) { return !*input; });
  return inputs;
}

size_t Link::mailed_elements() const {
  size_t count = 0;
  for (const Operand* output : operands(*step).outputs) count += output->shape.elements();
  return count;
}

std::vector<Link> link_steps(std::span<const Step> chain) {
  std::vector<Link> links;
  for (auto step = chain.begin(); step != chain.end(); ++step) {
    const auto* route = std::get_if<RouteStep>(&*step);
    if (route != nullptr) ++step;
    Link link{&*step, route, std::nullopt};
    if (!links.empty()) link.places = places_in_mail(links.back(), link);
    links.push_back(std::move(link));
  }
  return links;
}

}  // namespace skerry::cuda
