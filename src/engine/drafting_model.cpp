#include "engine/drafting_model.h"

#include <algorithm>

#include "base/log.h"
#include "files/file_checks.h"
#include "files/hub.h"
#include "files/tokenizer_keys.h"
#include "models/drafter.h"

namespace skerry {
namespace {

// Models of one family differ in the control and padding tokens at the end of their vocabularies.
constexpr size_t kMostOtherTokens = 1024;

// A head needs the last layer's result for every token of a prompt, and not just for the last. That and its own work
// cost 3.4% with 32 layers, and under 2% with so many.
constexpr int kFewestLayersForHead = 64;

std::unique_ptr<Model> with_any_cheap_head(const ModelFile& file) {
  std::unique_ptr<Model> model = read_model(file);
  if (model->spec().blocks < kFewestLayersForHead) return model;
  try {
    return read_model(file, true);
  } catch (const Error& error) {
    log(LogLevel::warn, "not drafting with the model's head: {}", error.what());
    return model;
  }
}

void require_same_tokens(const ModelFile& file, const ModelFile& smaller) {
  const auto ours = file.metadata.strings(tokenizer_keys::kTokens);
  const auto theirs = smaller.metadata.strings(tokenizer_keys::kTokens);
  const size_t same = std::ranges::mismatch(ours, theirs).in1 - ours.begin();
  const size_t most = std::max(ours.size(), theirs.size());
  require(most - same <= std::min(kMostOtherTokens, most / 8),
          "a draft model needs the tokens of {}, but only the first {} of {} are the same", file.path.string(), same,
          most);
}

}  // namespace

std::filesystem::path find_draft_model(const std::string& draft, const Progress& progress) {
  try {
    return resolve_model(draft, progress);
  } catch (const Error& error) {
    fail("the draft should be auto, none, ngram, mtp or a model: {}", error.what());
  }
}

bool names_draft_model(const std::string& draft) {
  return draft != "auto" && draft != "none" && draft != "ngram" && draft != "mtp";
}

std::unique_ptr<Model> read_drafting_model(const ModelFile& file, const std::string& draft) {
  if (draft == "auto") return with_any_cheap_head(file);
  std::unique_ptr<Model> model = read_model(file, draft == "mtp");
  require(draft != "mtp" || model->drafter() != nullptr,
          "{}: drafting by mtp needs a qwen35 or qwen35moe file that has kept its prediction head", file.path.string());
  if (!names_draft_model(draft)) return model;
  const ModelFile other = open_model_file(find_draft_model(draft));
  std::unique_ptr<Model> smaller = read_model(other);
  return naming_file(other.path, [&] {
    require_same_tokens(file, other);
    return with_drafter(std::move(model), std::move(smaller));
  });
}

FittedModel fit_drafting_model(const ModelFile& file, const std::vector<FitDevice>& devices,
                               const EngineOptions& options) {
  std::unique_ptr<Model> model = read_drafting_model(file, options.draft);
  Fit fit = fit_model(*model, devices, options);
  if (options.draft == "auto" && model->drafter() != nullptr && devices[fit.devices.size() - 1].is_host) {
    model = read_model(file);
    fit = fit_model(*model, devices, options);
  }
  return {std::move(model), std::move(fit)};
}

}  // namespace skerry
