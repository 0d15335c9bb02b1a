// Lets the Python tests render templates. Each line of input is a JSON object of strings: template, messages, tools
// and variables, with add_generation_prompt. Each line of output has the pieces, or the error.
#include <iostream>

#include "base/error.h"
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
      for (const TextPiece& piece :
           ChatTemplate(field("template"), metadata, tokenizer).render(field("messages"), options)) {
        pieces.push(List(List::Flavor::list, {Text(piece.text), piece.trusted}));
      }
      reply.set("pieces", std::move(pieces));
    } catch (const Error& error) {
      reply.set("error", error.what());
    }
    std::cout << to_json(reply, {}).view() << '\n' << std::flush;
  }
}
