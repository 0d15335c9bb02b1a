#pragma once

#include "files/model_file.h"

namespace skerry::ollama {

// Gives a GGUF file that Ollama's converter wrote the usual keys and tensor names. Any other is left as it is.
void translate_dialect(ModelFile& model);

}  // namespace skerry::ollama
