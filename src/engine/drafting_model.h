#pragma once

#include <string>

#include "files/progress.h"
#include "models/model.h"

namespace skerry {

// Whether EngineOptions::draft names a model, and not a way to draft.
bool names_draft_model(const std::string& draft);

// Its path. It is downloaded if need be.
std::filesystem::path find_draft_model(const std::string& draft, const Progress& progress = {});

// The file's model, with the drafter that EngineOptions::draft asks for.
std::unique_ptr<Model> read_drafting_model(const ModelFile& file, const std::string& draft);

}  // namespace skerry
