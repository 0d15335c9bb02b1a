// Makes each allocation fail in turn, while a checkpoint is opened and converted.
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <new>

#include "files/convert/convert.h"

namespace {

std::atomic<int64_t> allocations_left = INT64_MAX;
std::atomic<bool> stays_exhausted = false;

}  // namespace

void* operator new(size_t size, const std::nothrow_t& /*unused*/) noexcept {
  const int64_t left = allocations_left--;
  return left == 0 || (left < 0 && stays_exhausted) ? nullptr : std::malloc(std::max<size_t>(size, 1));
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace skerry {
namespace {

namespace fs = std::filesystem;

std::string content_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

void write_checkpoint(const fs::path& folder) {
  fs::create_directories(folder);
  std::ofstream(folder / "config.json") << R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 32, "n_head": 1})";
  std::ofstream(folder / "tokenizer.json") << R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "model": {"vocab": {"a": 0, "aa": 1}, "merges": [["a", "a"]]}})";
  const std::string header = R"({"wte.weight": {"dtype": "F16", "shape": [2, 32], "data_offsets": [0, 128]}})";
  const uint64_t length = header.size();
  std::ofstream(folder / "model.safetensors", std::ios::binary).write(reinterpret_cast<const char*>(&length), 8)
      << header << std::string(128, '<');
}

TEST(FailedAllocations, LeaveTheOldOutputOrTheRightOne) {
  const fs::path folder = testing::TempDir() + "allocations " + std::to_string(getpid());
  const fs::path source = folder / "source", output = folder / "out.gguf", second = folder / "second.gguf";
  write_checkpoint(source);
  const auto succeeds = [&](int64_t allowed) {
    for (const fs::path& path : {output, second}) std::ofstream(path) << "old";
    allocations_left = allowed;
    bool succeeded = true;
    try {
      const ModelFile model = open_model_file(source);
      convert({{model, find_mix("q8_0"), output}, {model, find_mix("q8_0"), second}}, 3);
    } catch (const std::bad_alloc&) {
      succeeded = false;
    }
    return std::pair(succeeded, allocations_left.exchange(INT64_MAX) >= 0);
  };
  ASSERT_TRUE(succeeds(INT64_MAX).first);
  const std::string right = content_of(output);
  for (const bool stays : {false, true}) {
    stays_exhausted = stays;
    int64_t allowed = 0;
    for (bool enough = false; !enough; ++allowed) {
      const auto [succeeded, none_failed] = succeeds(allowed);
      for (const fs::path& path : {output, second}) ASSERT_EQ(content_of(path), succeeded ? right : "old") << allowed;
      ASSERT_EQ(std::distance(fs::directory_iterator(folder), {}), 3) << allowed;
      enough = none_failed;
    }
    EXPECT_GT(allowed, 100);
  }
  fs::remove_all(folder);
}

}  // namespace
}  // namespace skerry
