#pragma once

#include <string>

#include "engine/fit.h"
#include "files/progress.h"

namespace skerry {

// Whether EngineOptions::draft names a model, and not a way to draft.
bool names_draft_model(const std::string& draft);

// Its path. It is downloaded if need be.
std::filesystem::path find_draft_model(const std::string& draft, const Progress& progress = {});

// The file's model, with the drafter that EngineOptions::draft asks for.
std::unique_ptr<Model> read_drafting_model(const ModelFile& file, const std::string& draft);

struct FittedModel {
  std::unique_ptr<Model> model;
  Fit fit;
};

// The same with its fit, but without a head that nobody asked for if weights then go to the host.
FittedModel fit_drafting_model(const ModelFile& file, const std::vector<FitDevice>& devices,
                               const EngineOptions& options);

}  // namespace skerry
