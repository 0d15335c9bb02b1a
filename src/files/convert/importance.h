// An error in a column of a matrix matters as much as the input that it meets is large. With no text to measure that
// on, it is estimated from the weights, by following the mean square of each channel through the layers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "files/model_file.h"

namespace skerry {

class Importance {
 public:
  Importance(const ModelFile& model, ThreadPool& pool);

  // One positive number for each column. They are equal for a matrix whose place in the model is not known.
  std::vector<float> of_columns(const FileTensor& matrix);

 private:
  // A mean square for each channel, up to a common factor. Empty where the model lacks what it takes.
  using Squares = std::vector<float>;

  const FileTensor* find(const std::string& name, int rank) const;
  Squares squares_of(const std::string& name) const;
  Squares column_squares(const std::string& name) const;
  Squares row_squares(const std::string& name, const Squares& inputs) const;
  Squares normed_stream(const std::string& norm, const Squares& gains) const;
  Squares spread_over_heads(const Squares& values, int64_t width) const;
  void follow_layer(const std::string& prefix);

  const ModelFile& model_;
  ThreadPool& pool_;
  std::string_view head_;
  std::map<std::string_view, const FileTensor*> tensors_;
  int followed_layers_ = 0;
  Squares stream_;                         // the residual stream after those layers
  std::map<std::string, Squares> inputs_;  // by the name of the matrix
};

}  // namespace skerry
