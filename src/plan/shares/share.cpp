#include "plan/shares/share.h"

#include <fmt/format.h>

#include "base/mapped_file.h"
#include "plan/placement.h"

namespace skerry {
namespace {

using Kind = Portion::Kind;

Shape cut_shape(Shape shape, const Cut& cut) {
  shape[cut.axis] = cut.indices.count();
  return shape;
}

// Adjacent rows stay where they are, so that nothing else of a mapped file is read.
HostTensor read_piece(const Variable& variable, const Cut& cut) {
  HostTensor whole = read_source(variable);
  const Shape shape = cut_shape(variable.shape, cut);
  const int64_t inner = elements_after(shape, cut.axis);
  const auto bytes_of = [&](int64_t indices) { return byte_size(variable.type, indices * inner); };
  if (cut.axis == 0 && std::next(cut.indices.begin()) == cut.indices.end()) {
    // Reading a page maps its neighbours too.
    if (whole.mapped) {
      whole.owner = {whole.owner.get(), [owner = whole.owner, all = whole.bytes](const void*) { release_pages(all); }};
    }
    whole.shape = shape;
    whole.bytes = whole.bytes.subspan(bytes_of(cut.indices.begin()->first), bytes_of(shape[0]));
    return whole;
  }
  std::vector<std::byte> bytes;
  bytes.reserve(byte_size(variable.type, shape.elements()));
  for (size_t start = 0; start < whole.bytes.size(); start += bytes_of(variable.shape[cut.axis])) {
    for (const auto& [begin, end] : cut.indices) {
      const auto run = whole.bytes.subspan(start + bytes_of(begin), bytes_of(end - begin));
      bytes.insert(bytes.end(), run.begin(), run.end());
    }
  }
  if (whole.mapped) release_pages(whole.bytes);
  return HostTensor::from(variable.type, shape, std::move(bytes));
}

Tensor take_runs(const Tensor& x, const Cut& cut) {
  Tensor joined;
  for (const auto& [begin, end] : cut.indices) {
    const Tensor run = slice(x, cut.axis, begin, end - begin);
    joined = joined ? concat(joined, run, cut.axis) : run;
  }
  return joined;
}

class Builder {
 public:
  Builder(const Graph& whole, Graph& part, std::vector<Portion> portions, Share& share, Communicator& communicator)
      : draft_(whole),
        part_(part),
        portions_(std::move(portions)),
        share_(share),
        communicator_(communicator),
        values_(portions_.size()) {}

  void build() && {
    for (int id = 0; id < draft_.size(); ++id) {
      const Node& node = draft_.node(id);
      if (node.is<Node::Input>() || node.shape.elements() == 0) {
        values_[id] = part_.add({Node::Input{}, {}, node.type, node.shape});
      } else if (draft_.is_pending(id)) {
        values_[id] = compute(node, portions_[id]);
        if (node.is_output && communicator_.rank() == 0) part_.output(values_[id]);
      }
    }
  }

 private:
  Tensor compute(const Node& node, const Portion& portion) {
    switch (portion.kind) {
      case Kind::whole:
        return add(node, portion, node.shape);
      case Kind::part:
        return portion.own.indices.empty() ? Tensor() : add(node, portion, cut_shape(node.shape, portion.own));
      case Kind::gathered:
        return gather_rows(node, portion);
      case Kind::term:
        return portion.stays_a_term ? term(node, portion) : sum(term(node, portion));
    }
    return {};
  }

  Tensor add(const Node& node, const Portion& portion, const Shape& shape) {
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(select(node.inputs[i], portion.needs[i]));
    return part_.add({node.op, std::move(inputs), node.type, shape});
  }

  Tensor zeros(const Shape& shape) { return dense(fill(part_, shape, 0)); }

  Tensor term(const Node& node, const Portion& portion) {
    if (!portion.own.is_whole() && portion.own.indices.empty()) return zeros(node.shape);
    if (node.is<Node::GetRows>()) {
      const auto first = static_cast<float>(portion.own.indices.begin()->first);
      const Tensor indices = select(node.inputs[1], {});
      return get_rows(select(node.inputs[0], portion.own),
                      first == 0 ? indices : cast(cast(indices, Type::F32) + -first, Type::I32));
    }
    // What every rank knows whole, such as a residual or a bias, counts once: on the first.
    if (node.is<MapOp>() && communicator_.rank() > 0) {
      for (const int side : {0, 1}) {
        if (portions_[node.inputs[side].node()].stays_a_term) continue;
        return dense_result(select(node.inputs[1 - side], {}));
      }
    }
    return add(node, portion, node.shape);
  }

  static Tensor dense_result(const Tensor& x) { return is_whole(x) ? x : map(portable::Copy{}, {x}); }

  Tensor gather(const Tensor& x) {
    const Shape shape{communicator_.size(), x.shape().elements()};
    return part_.add({Node::Exchange{Collective::gather, &communicator_}, {x}, Type::F32, shape});
  }

  Tensor sum(const Tensor& x) {
    if (communicator_.can_sum()) {
      return part_.add({Node::Exchange{Collective::sum, &communicator_}, {x}, Type::F32, x.shape()});
    }
    const Tensor terms = gather(x);
    Tensor total = slice(terms, 0, 0, 1);
    for (int rank = 1; rank < communicator_.size(); ++rank) total = total + slice(terms, 0, rank, 1);
    return total;
  }

  Tensor gather_rows(const Node& node, const Portion& portion) {
    const int64_t tokens = node.shape[0], rows = node.shape[1], own = portion.own.indices.count();
    const int64_t each = rows_for_each(rows, communicator_.size());
    Tensor mine = own == 0 ? zeros({tokens, each}) : add(node, portion, {tokens, own});
    if (mine.shape()[1] < each) mine = pad(mine, {0}, {each - own});
    const Tensor by_token = permute(reshape(gather(mine), {-1, tokens, each}), {1, 0, 2});
    return dense_result(slice(reshape(by_token, {tokens, -1}), 1, 0, rows));
  }

  // This rank's tensor for some indices of one in the whole graph. It is dense if that one is.
  Tensor select(const Tensor& view, const Cut& cut) {
    const Node& source = node_of(view);
    const std::shared_ptr<Variable> variable = variable_of(source);
    if (variable && !cut.is_whole() && view.shape() == source.shape && is_whole(view)) {
      return part_.variable(share_.piece(variable, cut));
    }
    Tensor& value = values_[view.node()];
    if (variable && !value) value = part_.variable(share_.piece(variable, {}));
    const Portion& held = portions_[view.node()];
    Tensor selected;
    if (held.kind == Kind::part) {
      const Ranges own = held.own.indices.widened(elements_after(source.shape, held.own.axis));
      const Ranges wanted = cut.indices.widened(elements_after(view.shape(), cut.axis), view.offset());
      selected =
          reshape(take_runs(reshape(value, {-1, own.count()}), {1, wanted.within(own)}), cut_shape(view.shape(), cut));
    } else {
      selected = Tensor(part_, value.node(), view.type(), view.shape(), view.strides(), view.offset());
      if (!cut.is_whole()) selected = take_runs(selected, cut);
    }
    return is_dense(view) ? dense(selected) : selected;
  }

  const Draft draft_;  // knows which nodes are needed, and so which exchanges all ranks make
  Graph& part_;
  std::vector<Portion> portions_;
  Share& share_;
  Communicator& communicator_;
  std::vector<Tensor> values_;  // by node of the whole graph: all of some node's result
};

}  // namespace

void Share::build(const Graph& whole, Graph& part) {
  Builder(whole, part, divide(whole, communicator_.rank(), communicator_.size(), precedents_), *this, communicator_)
      .build();
}

std::shared_ptr<Variable> Share::piece(const std::shared_ptr<Variable>& whole, const Cut& cut) {
  const bool is_all = cut.is_whole() || cut.indices.count() == whole->shape[cut.axis];
  const Pieces::key_type key = is_all ? Pieces::key_type() : Pieces::key_type(cut.axis, cut.indices);
  Pieces& pieces = pieces_[whole.get()];
  if (pieces.contains(key)) return pieces[key];
  require(pieces.empty() || !is_mutable(whole->use), "{} is already divided among the ranks in another way",
          whole->name);
  if (is_all) return pieces[key] = whole;
  auto piece = std::make_shared<Variable>(whole->name, whole->type, cut_shape(whole->shape, cut), whole->use);
  if (whole->source) piece->source = [whole, cut] { return read_piece(*whole, cut); };
  return pieces[key] = piece;
}

std::vector<std::shared_ptr<Variable>> Share::pieces_of(const Variable& whole) const {
  std::vector<std::shared_ptr<Variable>> found;
  if (const auto known = pieces_.find(&whole); known != pieces_.end()) {
    for (const auto& [cut, piece] : known->second) found.push_back(piece);
  }
  return found;
}

void Share::forget(const Variable& whole) {
  pieces_.erase(&whole);
  precedents_.turns.erase(&whole);
  precedents_.key_heads.erase(&whole);
}

}  // namespace skerry
