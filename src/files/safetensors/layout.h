#pragma once

#include "files/safetensors/family.h"

namespace skerry::safetensors {

// A checkpoint's tensor as GGUF holds it: in GGUF's layout, aligned, and in F32 if it is a vector. The work is done
// on each read(), and the values stay mapped where there is none to do.
FileTensor rearranged(FileTensor stored, Layout layout, int64_t head_size);

}  // namespace skerry::safetensors
