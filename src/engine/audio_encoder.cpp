#include "engine/audio_encoder.h"

#include <algorithm>

#include "base/math.h"
#include "plan/plan.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry {
namespace {

int32_t token_of(const Engine& engine, const char* spelling) {
  const std::optional<Token> token = engine.tokenizer().find(spelling);
  require(token.has_value(), "{}: the model has no token {}, so it takes no audio", engine.file().path.string(),
          spelling);
  return *token;
}

void add_longest_piece(Graph& graph, const AudioModel& model) {
  graph.output(model.encode(graph.input(Type::F32, {model.spec().longest})).rows);
}

}  // namespace

Footprint audio_footprint(const ModelFile& file, const Fusions& fusions) {
  Graph graph;
  add_longest_piece(graph, *read_audio_model(file));
  return footprint(plan_graph(graph, fusions).schedule);
}

AudioEncoder::AudioEncoder(const Engine& engine, const ModelFile& file)
    : model_(read_audio_model(file)),
      device_(engine.shared_device()),
      opener_(token_of(engine, model_->spec().opener)),
      placeholder_(token_of(engine, model_->spec().placeholder)),
      closer_(token_of(engine, model_->spec().closer)) {
  require(model_->spec().width == engine.spec().width,
          "{}: the encoder is for a model of width {}, but this one's is {}", file.path.string(), model_->spec().width,
          engine.spec().width);
}

void AudioEncoder::load() const {
  Graph graph;
  add_longest_piece(graph, *model_);
  const Plan plan(graph, *device_);
}

AudioEncoder::Rows AudioEncoder::encode(std::span<const float> samples) const {
  const AudioModel::Spec& spec = model_->spec();
  require(std::ssize(samples) >= spec.shortest, "the sound has {} samples, but needs at least {}", samples.size(),
          spec.shortest);
  std::vector<float> rows;
  // Pieces are of one length, so that the last is never too short to mean anything.
  for (int64_t pieces = divide_up(std::ssize(samples), spec.longest); pieces > 0; --pieces) {
    const int64_t count = std::ssize(samples) / pieces;
    Graph graph;
    const Tensor input = graph.input(Type::F32, {count}), output = graph.output(model_->encode(input).rows);
    Plan plan(graph, *device_);
    std::ranges::copy(samples.first(count), plan.input<float>(input).begin());
    plan.run();
    std::ranges::copy(plan.output<float>(output), std::back_inserter(rows));
    samples = samples.subspan(count);
  }
  return std::make_shared<const std::vector<float>>(std::move(rows));
}

void AudioEncoder::insert(std::span<const Rows> clips, Request& request) const {
  const auto places = std::ranges::count(request.prompt, placeholder_);
  require(places == std::ssize(clips), "there are {} sounds, but the prompt has {} {} times", clips.size(),
          model_->spec().placeholder, places);
  std::vector<int32_t> prompt;
  auto clip = clips.begin();
  for (const int32_t token : request.prompt) {
    prompt.push_back(token == placeholder_ ? opener_ : token);
    if (token != placeholder_) continue;
    request.embedded.push_back({static_cast<int>(prompt.size()), *clip});
    prompt.insert(prompt.end(), (*clip++)->size() / model_->spec().width, placeholder_);
    prompt.push_back(closer_);
  }
  request.prompt = std::move(prompt);
}

}  // namespace skerry
