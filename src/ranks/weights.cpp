#include "ranks/weights.h"

#include "models/stored_weight.h"

namespace skerry::ranks {
namespace {

enum class Source : int32_t { zeros, file, message };

// Vectors, such as norms, are quick to read and tell two models of one shape apart.
uint64_t fingerprint(const Variable& weight) {
  return weight.shape.rank() == 1 ? std::hash<std::string>()(Decoder::as_text(read_source(weight).bytes)) : 0;
}

}  // namespace

Bytes encode_variable(const Variable& variable) {
  Encoder out;
  out.add_text(variable.name).add(variable.type).add(variable.shape).add(variable.use);
  const auto* stored = variable.source.target<StoredWeight>();
  if (!variable.source) {
    out.add(Source::zeros);
  } else if (stored != nullptr) {
    out.add(Source::file).add_text(std::filesystem::absolute(stored->file).string()).add(stored->with_head);
    out.add(uint64_t{stored->index}).add(fingerprint(variable));
  } else {
    out.add(Source::message).add_run(read_source(variable).bytes);
  }
  return std::move(out.bytes);
}

Variable VariableDecoder::decode(ByteView bytes) {
  Decoder in(bytes);
  Variable variable{in.next_text(), in.next<Type>(), in.next<Shape>(), in.next<Use>()};
  const auto source = in.next<Source>();
  if (source == Source::message) {
    const ByteView run = in.next_run();
    variable.source = [values = HostTensor::from(variable.type, variable.shape, Bytes(run.begin(), run.end()))] {
      return HostTensor(values);
    };
  } else if (source == Source::file) {
    const std::string file = in.next_text();
    const auto with_head = in.next<bool>();
    const auto index = in.next<uint64_t>(), wanted = in.next<uint64_t>();
    std::unique_ptr<Model>& model = models_[{file, with_head}];
    if (!model) model = read_model(open_model_file(file), with_head);
    const std::vector<Weight>& weights = model->spec().weights;
    require(index < weights.size() && weights[index]->type == variable.type &&
                weights[index]->shape == variable.shape && fingerprint(*weights[index]) == wanted,
            "{} is not the same file as the first rank's: {} differs", file, variable.name);
    variable.source = weights[index]->source;
  }
  return variable;
}

}  // namespace skerry::ranks
