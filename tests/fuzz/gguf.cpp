// A GGUF file, with its tokenizer and Ollama's dialect. What is converted from it must open too.
#include "files/convert/convert.h"
#include "files/gguf/reader.h"
#include "fuzz/model_files.h"

void skerry::fuzz::exercise(std::string_view input) {
  put_file("in.gguf", input);
  const ModelFile model = open_model_file("in.gguf");
  use_model(model);
  convert({{model, all_mixes()[input.size() % all_mixes().size()], "out.gguf"}}, 1);
  try {
    gguf::open("out.gguf");
  } catch (const Error& error) {
    check(false, error.what());
  }
}
