#pragma once

#include <memory>
#include <set>
#include <string>

#include "files/metadata.h"
#include "text/go/syntax.h"

namespace skerry::go {

// The Go template of a model in Ollama's store, run as Ollama runs it. Several threads may render it at once.
class Template {
 public:
  // Null if the model has none, or if Ollama would take the file's Jinja template instead.
  static std::shared_ptr<const Template> of_model(const Metadata& metadata);

  explicit Template(const Metadata& metadata);

  // Takes the variables of a Jinja chat template.
  jinja::Text render(const jinja::Dict& variables) const;

 private:
  bool yields_to(std::string_view jinja) const;
  std::vector<Member> thinking_of(const jinja::Dict& variables) const;

  std::string source_;
  Body program_;
  Body last_turn_;                // for a template of one turn: as far as the response
  std::set<std::string> fields_;  // that it names, in lower case
  bool thinks_, drops_thoughts_;
};

}  // namespace skerry::go
