// Tells another process of a variable, so that it can read the values itself.
#pragma once

#include <map>

#include "models/model.h"
#include "ranks/encoding.h"

namespace skerry::ranks {

// A model's weight goes as its place in a file. The values of any other variable go along.
Bytes encode_variable(const Variable& variable);

class VariableDecoder {
 public:
  // It is an Error if this machine's file is missing, or is not the same model.
  Variable decode(ByteView bytes);

 private:
  std::map<std::pair<std::string, bool>, std::unique_ptr<Model>> models_;
};

}  // namespace skerry::ranks
