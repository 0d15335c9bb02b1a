// Lets the Python tests render templates. Each line of input is a JSON object of strings: template, messages, tools
// and variables, with add_generation_prompt. With `go`, both templates are those of a model in Ollama's store. Each
// line of output has the pieces, or the error.
#include <iostream>

#include "base/error.h"
#include "files/preset_keys.h"
#include "files/tokenizer_keys.h"
#include "text/chat_template.h"
#include "text/jinja/access.h"
#include "text/jinja/from_json.h"
#include "text/jinja/print.h"
#include "tokenizer/small_vocabularies.h"

using namespace skerry;
using namespace skerry::jinja;

int main() {
  const Metadata metadata = sentencepiece_metadata({});
  const Tokenizer tokenizer(metadata);
  for (std::string line; std::getline(std::cin, line);) {
    const Value request = from_json(line);
    const auto field = [&](const char* name) { return get_item(request, name).view(); };
    const ChatOptions options{field("tools"), field("variables"), get_item(request, "add_generation_prompt").truthy()};
    Dict reply;
    try {
      List pieces;
      Metadata stored = metadata;
      const bool is_stored = get_item(request, "go").truthy();
      if (is_stored) {
        stored.set(preset_keys::kGoTemplate, std::string(field("go")));
        stored.set(tokenizer_keys::kChatTemplate, std::string(field("template")));
      }
      const ChatTemplate chat = is_stored ? ChatTemplate::of_model(stored, tokenizer).value()
                                          : ChatTemplate(field("template"), metadata, tokenizer);
      for (const TextPiece& piece : chat.render(field("messages"), options)) {
        pieces.push(List(List::Flavor::list, {Text(piece.text), piece.trusted}));
      }
      reply.set("pieces", std::move(pieces));
    } catch (const Error& error) {
      reply.set("error", error.what());
    }
    std::cout << to_json(reply, {}).view() << '\n' << std::flush;
  }
}
