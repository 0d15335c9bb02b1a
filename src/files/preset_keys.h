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

}  // namespace skerry::preset_keys
