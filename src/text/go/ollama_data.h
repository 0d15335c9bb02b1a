// A conversation in the types that Ollama gives to a Go template, which keep only some of a schema's keys.
#pragma once

#include "text/go/value.h"

namespace skerry::go {

struct Turn {
  jinja::Text role, content;
  jinja::Value message;  // the first of those that were joined
};

// Neighbours of one role are joined, unless they are tools' results. With `drops_thoughts`, an answer before the
// user's last message loses the <think> block that it starts with.
std::vector<Turn> turns_of(const jinja::List& messages, bool drops_thoughts);

Value messages_value(std::span<const Turn> turns);
Value tools_value(const jinja::Value& tools);

}  // namespace skerry::go
