#pragma once

#include "server/call.h"

namespace skerry::server {

// Both are empty until the model's file has been opened.
std::string chat_template(const Call& call, const ModelStatus& model);
std::vector<std::string> capabilities(const Call& call, const ModelStatus& model);  // under Ollama's names

}  // namespace skerry::server
