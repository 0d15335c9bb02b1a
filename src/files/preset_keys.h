// What a model's publisher chose for its use, where GGUF has no key. A request's own choices outrank them.
#pragma once

namespace skerry::preset_keys {

constexpr const char* kSystem = "skerry.preset.system";
// Messages that start every conversation.
constexpr const char* kRoles = "skerry.preset.message_roles";
constexpr const char* kContents = "skerry.preset.message_contents";
constexpr const char* kStop = "skerry.preset.stop";
constexpr const char* kContext = "skerry.preset.context";
constexpr const char* kMaxTokens = "skerry.preset.max_tokens";
constexpr const char* kSeed = "skerry.preset.seed";

// How Ollama formats the model's conversations: with a Go template, or with code of its own, which has this name.
constexpr const char* kGoTemplate = "skerry.preset.go_template";
constexpr const char* kDropsThoughts = "skerry.preset.drops_thoughts";  // of earlier answers, for that template
constexpr const char* kRenderer = "skerry.preset.renderer";

}  // namespace skerry::preset_keys
