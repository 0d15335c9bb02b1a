#include "cli/audio_options.h"

#include <algorithm>

#include "files/audio.h"
#include "files/encoders.h"
#include "files/file_checks.h"
#include "text/tokenizer/tokenizer.h"

namespace skerry::cli {

void ProjectorChoice::declare(Options& options) {
  options.add("--mmproj", name, "The projector file with the audio encoder, where MODEL has none").value_name("FILE");
}

ModelFile ProjectorChoice::open(const ModelFile& model) const {
  if (name) return open_model(*name);
  const std::filesystem::path beside = projector_path(model.path);
  return !has_audio_encoder(model) && std::filesystem::exists(beside) ? open_model_file(beside) : model;
}

ModelFile ProjectorChoice::open_encoder(const ModelFile& model) const {
  ModelFile file = open(model);
  require(has_audio_encoder(file), "{}: it holds no audio encoder; name the model's projector file with --mmproj",
          file.path.string());
  return file;
}

void AudioChoice::declare(Options& options) {
  options.add("--audio", files, "A WAV, FLAC, MP3 or Ogg file for the model to hear; may be repeated")
      .value_name("FILE");
  projector.declare(options);
}

void AudioChoice::set_aside(ModelChoice& choice) const {
  if (files.empty()) return;
  choice.engine.bytes_set_aside = audio_footprint(projector.open_encoder(open_model(choice.model)), {}).total();
}

void AudioChoice::insert(const Engine& engine, Request& request) const {
  if (files.empty()) return;
  const AudioEncoder encoder(engine, projector.open_encoder(engine.file()));
  std::vector<AudioEncoder::Rows> clips;
  for (const std::string& path : files) {
    const MappedFile file(path);
    clips.push_back(naming_file(path, [&] { return encoder.encode(decode_audio(file.bytes(), encoder.rate())); }));
  }
  if (std::vector<int32_t>& prompt = request.prompt;
      !request.starts_text && std::ranges::count(prompt, encoder.placeholder()) == 0) {
    const bool has_bos = !prompt.empty() && prompt.front() == engine.tokenizer().bos();
    prompt.insert(prompt.begin() + (has_bos ? 1 : 0), clips.size(), encoder.placeholder());
  }
  encoder.insert(clips, request);
}

}  // namespace skerry::cli
