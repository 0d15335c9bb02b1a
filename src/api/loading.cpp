#include "api/loading.h"

#include <future>

#include "engine/cache.h"
#include "engine/drafting_model.h"
#include "files/file_checks.h"
#include "files/hf_tokenizer.h"
#include "files/hub.h"
#include "text/grammar/grammar.h"

namespace skerry {

std::unique_ptr<Engine> load_engine(std::string_view model, const LoadOptions& options, bool for_grammars) {
  if (names_draft_model(options.engine.draft)) find_draft_model(options.engine.draft, options.progress);
  // A GPU's driver takes a good part of a second to start, so read the file's header meanwhile.
  std::future<ModelFile> opening =
      std::async(std::launch::async, open_model_file, resolve_model(model, options.progress));
  ModelFile opened;
  const auto file = [&]() -> ModelFile& { return opening.valid() ? opened = opening.get() : opened; };
  DeviceList devices = open_devices(options.device, options.threads, options.engine.split, [&] {
    return total_bytes(read_drafting_model(file(), options.engine.draft)->spec().weights);
  });
  auto engine = std::make_unique<Engine>(std::move(file()), std::move(devices), options.engine, LoadStep::fit);
  std::future<void> arranging;  // any failure is met again by the first grammar
  if (for_grammars) arranging = std::async(std::launch::async, [&loading = *engine] { loading.grammars().trie(); });
  engine->load(LoadStep::commit, options.progress);
  return engine;
}

Tokenizer open_tokenizer(std::string_view model, const Progress& progress) {
  const std::filesystem::path path = resolve_model(model, progress);
  Metadata metadata;
  if (std::filesystem::is_directory(path)) {
    add_tokenizer_metadata(path, 0, metadata);
  } else {
    metadata = open_model_file(path).metadata;
  }
  return naming_file(path, [&] { return Tokenizer(metadata); });
}

std::vector<Token> continuation_tokens(const Tokenizer& tokenizer, std::string_view text, bool parse_control) {
  std::vector<Token> tokens = tokenizer.encode(text, {.add_special = true, .parse_control = parse_control});
  if (tokens.empty() && tokenizer.bos()) tokens.push_back(*tokenizer.bos());
  return tokens;
}

}  // namespace skerry
