#include "files/output_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"

namespace skerry {
namespace {

namespace fs = std::filesystem;

TEST(OutputFile, AFailedCommitUndoesThoseBeforeIt) {
  const fs::path folder = testing::TempDir() + "outputs " + std::to_string(getpid());
  fs::create_directories(folder);
  std::ofstream(folder / "replaced") << "old";
  {
    std::list<OutputFile> files;
    for (const char* name : {"replaced", "added", "blocked"}) files.emplace_back(folder / name).write("newer");
    fs::create_directory(folder / "blocked");
    EXPECT_THROW(OutputFile::commit(files), Error);
  }
  std::string kept;
  std::ifstream(folder / "replaced") >> kept;
  EXPECT_EQ(kept, "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
  fs::remove_all(folder);
}

}  // namespace
}  // namespace skerry
