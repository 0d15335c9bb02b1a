// A Go template from Ollama's store, and then messages and tools in JSON.
#include "files/preset_keys.h"
#include "fuzz/harness.h"
#include "text/chat_template.h"
#include "tokenizer/small_vocabularies.h"

void skerry::fuzz::exercise(std::string_view input) {
  static const Tokenizer tokenizer(byte_level_metadata());
  Metadata metadata;
  metadata.set(preset_keys::kGoTemplate, std::string(take_part(input)));
  metadata.set(preset_keys::kDropsThoughts, input.size() % 2 == 0);
  const std::string_view messages = take_part(input);
  ChatTemplate::of_model(metadata, tokenizer).value().render(messages, {.tools_json = input});
}
