#include "cli/passages.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "cli/text_file.h"
#include "text/answer/format.h"
#include "text/tokenizer/utf8.h"

namespace skerry::cli {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(files);
  return files;
}

// The best kind of break in the text's middle half, and of those the nearest to the middle. 0 for a lone character.
size_t place_to_cut(std::string_view text) {
  const size_t middle = text.size() / 2;
  const auto distance = [&](size_t place) { return place > middle ? place - middle : middle - place; };
  for (const std::string_view gap : {"\n\n", "\n", ". ", "\u3002", " "}) {
    const size_t nearest = std::ranges::min(text.rfind(gap, middle), text.find(gap, middle), {}, distance);
    if (distance(nearest) <= middle / 2 && nearest + gap.size() < text.size()) return nearest + gap.size();
  }
  size_t place = 0;
  while (place < std::max<size_t>(middle, 1)) place += first_character(text.substr(place)).size;
  return place < text.size() ? place : 0;
}

}  // namespace

std::vector<Passage> read_documents(std::span<const std::string> paths) {
  std::vector<Passage> documents;
  for (const std::string& path : paths) {
    if (!fs::is_directory(path)) {
      documents.push_back({path, 1, read_saved_text(path)});
      continue;
    }
    for (const fs::path& file : files_under(path)) {
      try {
        documents.push_back({file, 1, read_saved_text(file)});
      } catch (const Error& error) {
        log(LogLevel::warn, "left out {}", error.what());
      }
    }
  }
  return documents;
}

std::vector<Passage> cut_to_fit(std::span<const Passage> documents, const std::function<bool(std::string_view)>& fits) {
  std::vector<Passage> passages;
  for (const Passage& document : documents) {
    int line = 1;
    const char* counted = document.text.c_str();
    for (std::vector<std::string_view> left{document.text}; !left.empty();) {
      const std::string_view text = trimmed(left.back());
      left.pop_back();
      if (text.empty()) continue;
      line += static_cast<int>(std::count(counted, &text.front(), '\n'));
      counted = &text.front();
      if (fits(text)) {
        passages.push_back({document.path, line, std::string(text)});
        continue;
      }
      const size_t cut = place_to_cut(text);
      require(cut > 0, "{}: line {}: the context has no room for even one character", document.path, line);
      left.insert(left.end(), {text.substr(cut), text.substr(0, cut)});
    }
  }
  return passages;
}

}  // namespace skerry::cli
