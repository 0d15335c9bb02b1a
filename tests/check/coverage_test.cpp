// Every op must have cases with each special value, and with an empty tensor.
#include <gmock/gmock.h>

#include <bitset>
#include <cmath>
#include <map>

#include "base/overloaded.h"
#include "check/cases/inputs.h"
#include "graph/node.h"

namespace skerry {
namespace {

// The first five are kinds of values.
constexpr std::array kMeetings{"floats", "infinity", "-infinity", "NaN", "-0", "an empty tensor"};
constexpr size_t kFloats = 0, kEmpty = 5;
using Met = std::bitset<kMeetings.size()>;

Met met_in(const HostTensor& values) {
  if (values.type != Type::F32) return {};
  unsigned bits = 1;
  const auto* first = reinterpret_cast<const uint32_t*>(values.bytes.data());
  for (const uint32_t *at = first, *end = first + values.bytes.size() / 4; at != end; ++at) {
    const uint32_t x = *at;
    if (x << 1 != 0 && x << 1 < 0xff000000) continue;
    bits |= x == 0x7f800000 ? 2 : x == 0xff800000 ? 4 : x == 0x80000000 ? 16 : x != 0 ? 8 : 0;
  }
  return bits;
}

// A portable op's name, or else the kind of node.
std::string name_of(const Node::Op& op) {
  return std::visit(
      [&](const auto& one) {
        if constexpr (requires { op_name(one); }) return std::string(op_name(one));
        return fmt::format("node of kind {}", op.index());
      },
      op);
}

// What has met each node, and the op that each case is named for. A value meets all that is computed from it.
using Meetings = std::map<std::string, Met>;

void note(const check::Case& one, Meetings& meetings) {
  check::Scene scene(one.name);
  one.build(scene);
  for (const check::Stage& stage : scene.stages()) {
    if (stage.results.empty()) continue;
    const std::vector<Node>& nodes = stage.graph.nodes();
    std::vector<Met> values(nodes.size());
    for (const auto& run : stage.runs) {
      for (const check::Stage::Write& write : run) values[write.input.node()] |= met_in(write.values);
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (nodes[i].is_leaf()) continue;
      Met met = Met().set(kEmpty, nodes[i].shape.elements() == 0);
      for (const Tensor& input : nodes[i].inputs) values[i] |= values[input.node()];
      if (nodes[i].type == Type::I32) met |= std::exchange(values[i], {});
      for (const std::string& name : {name_of(nodes[i].op), one.op}) meetings[name] |= met | values[i];
    }
  }
}

// An op that takes no floats need only be empty.
std::vector<std::string> gaps(const Meetings& meetings) {
  std::vector<std::string> found;
  for (const auto& [name, met] : meetings) {
    for (size_t i = met[kFloats] ? 0 : kEmpty; i < met.size(); ++i) {
      if (!met[i]) found.push_back(fmt::format("{} never meets {}", name, kMeetings[i]));
    }
  }
  return found;
}

template <class... Ops>
void expect_each(Meetings& meetings, std::type_identity<std::variant<Ops...>>) {
  const Overloaded expect{
      [&]<class... Family>(std::type_identity<std::variant<Family...>> family) { expect_each(meetings, family); },
      [&]<class Op>(std::type_identity<Op>) { meetings[name_of(Op{})]; }};
  (expect(std::type_identity<Ops>()), ...);
}

TEST(Coverage, EveryOpMeetsSpecialValuesAndAnEmptyTensor) {
  Meetings meetings;
  expect_each(meetings, std::type_identity<Node::Op>());
  for (const check::Case& one : check::all_cases().select({})) {
    if (one.op != "transformer") note(one, meetings);  // a whole model, whose ops have their own cases
  }
  // Leaves compute nothing, and an exchange takes several devices.
  for (const Node::Op& op : std::vector<Node::Op>{Node::Input{}, std::shared_ptr<Variable>(), Node::Exchange{}}) {
    meetings.erase(name_of(op));
  }
  meetings.erase("fill");  // always one value, which a view spreads
  EXPECT_THAT(gaps(meetings), testing::IsEmpty());
}

TEST(Coverage, FindsAnOpWithOnlyPlainCases) {
  check::Cases cases;
  check::OpCases{cases, "diag"}.add_plain("", [](check::Inputs& in) { return diag(in.values({9})); });
  check::OpCases{cases, "roll"}.add("", [](check::Inputs& in) { return roll(in.values({in.batch(99)}), {1}); });
  Meetings meetings;
  for (const check::Case& one : cases.select({})) note(one, meetings);
  EXPECT_THAT(gaps(meetings), testing::AllOf(testing::SizeIs(5), testing::Each(testing::StartsWith("diag never"))));
}

}  // namespace
}  // namespace skerry
