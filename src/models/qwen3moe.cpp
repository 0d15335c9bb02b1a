// Qwen3 with experts, which come with the file.
#include "models/architectures.h"

namespace skerry {

std::unique_ptr<Model> read_qwen3moe(ModelReader& reader) { return read_qwen3(reader); }

}  // namespace skerry
