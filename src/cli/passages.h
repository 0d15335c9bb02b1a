// Cuts documents into passages that fit a model's context.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace skerry::cli {

struct Passage {
  std::string path;
  int line = 1;  // where it starts
  std::string text;
};

// The files, and those under the folders, in the order of their paths. Under a folder, hidden files are left out, and
// so with a warning are those that are not text.
std::vector<Passage> read_documents(std::span<const std::string> paths);

// Keeps all but the white space round passages. Cuts fall between paragraphs where they can, or else between lines,
// sentences or words.
std::vector<Passage> cut_to_fit(std::span<const Passage> documents, const std::function<bool(std::string_view)>& fits);

}  // namespace skerry::cli
