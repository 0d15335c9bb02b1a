#include "metal/simulator/compiler.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "base/error.h"
#include "base/mapped_file.h"
#include "metal/simulator/simulator.h"

namespace skerry::metal::simulator {
namespace {

namespace fs = std::filesystem;

const fs::path kHeaders = SIMULATOR_FOLDER "/include", kFlags = SIMULATOR_FOLDER "/flags.txt";

// One of a kernel's parameters, which reads "TYPE NAME [[ATTRIBUTE(INDEX)]]", as an argument of the entry's call.
std::string argument_for(std::string_view declaration, std::string_view attribute, CompiledKernel& kernel) {
  declaration = declaration.substr(0, declaration.find_last_not_of(" \n") + 1);
  std::string_view type = declaration.substr(0, declaration.find_last_of(" \n"));
  const size_t open = attribute.find('(');
  if (open == std::string_view::npos) {
    // [5.2.3.6, table 5.8] Places in ThreadIds. A scalar takes the first of three.
    static const std::map<std::string_view, int> kPlaces{{"threadgroup_position_in_grid", 0},
                                                         {"threads_per_threadgroup", 3},
                                                         {"thread_index_in_threadgroup", 4},
                                                         {"thread_index_in_simdgroup", 5},
                                                         {"simdgroup_index_in_threadgroup", 6}};
    require(kPlaces.contains(attribute), "the simulator does not know [[{}]]", attribute);
    if (!type.ends_with("uint3")) return fmt::format("ids[{}]", kPlaces.at(attribute));
    require(kPlaces.at(attribute) == 0, "the simulator has [[{}]] only as a scalar", attribute);
    return "uint3{ids[0], ids[1], ids[2]}";
  }
  // [5.2.1]
  int slot = kThreadgroupSlot;
  if (attribute == "threadgroup(0)") {
    kernel.has_threadgroup_memory = true;
  } else {
    require(attribute.starts_with("buffer("), "the simulator does not know [[{}]]", attribute);
    slot = kernel.buffers.emplace_back(std::stoi(std::string(attribute.substr(open + 1))));
    require(slot < kMaxBuffers, "[[{}]] is beyond Metal's {} buffers", attribute, kMaxBuffers);
  }
  return fmt::format("{}({}*)slots[{}]", type.ends_with('&') ? "*" : "", type.substr(0, type.size() - 1), slot);
}

// A function that calls the kernel with what its attributes ask for.
std::string entry_for(std::string_view source, CompiledKernel& kernel) {
  const std::string opening = fmt::format("kernel void {}(", kernel.name);
  size_t start = source.find(opening);
  require(start != std::string_view::npos, "the library has no kernel named {}", kernel.name);
  // [5.1.3] Without this attribute, a kernel that needs many registers gets fewer threads.
  kernel.thread_limit = source.find("[[max_total_threads_per_threadgroup(") < start ? kMaxThreads : 256;
  std::string arguments;
  for (start += opening.size(); source[start - 1] != ')';) {
    const size_t open = source.find("[[", start), close = source.find("]]", start);
    require(open < close && close < source.find('{', start), "each parameter of {} needs an attribute", kernel.name);
    arguments += arguments.empty() ? "" : ", ";
    arguments += argument_for(source.substr(start, open - start), source.substr(open + 2, close - open - 2), kernel);
    start = close + 3;
  }
  // [5.2.3.6] Attributes that are positions in a grid must have one type.
  require(arguments.find("uint3") == std::string::npos || arguments.find("ids[3]") == std::string::npos,
          "{} mixes scalar and vector positions", kernel.name);
  return fmt::format("\nextern \"C\" void entry(const thread ulong* slots, const thread uint* ids) {{ {}({}); }}\n",
                     kernel.name, arguments);
}

// Of all that decides the result, besides the source.
size_t environment_hash() {
  std::set<fs::path> files{kFlags};
  for (const auto& entry : fs::recursive_directory_iterator(kHeaders)) {
    if (entry.is_regular_file()) files.insert(entry.path());
  }
  std::string all;
  for (const fs::path& file : files) all += MappedFile(file).text();
  return std::hash<std::string>()(all);
}

// Gives whether it succeeded.
bool run(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
  pid_t child = 0;
  const int refusal = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  require(refusal == 0, "cannot run {}: {}", command[0], std::strerror(refusal));
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

// [3.1] A remainder is undefined if an operand is negative. Here it is then that of the same bits without a sign.
std::string with_unsigned_remainders(std::string code) {
  constexpr std::string_view kSigned = " = srem ", kUnsigned = " = urem ";
  for (size_t at = 0; (at = code.find(kSigned, at)) != std::string::npos;) code.replace(at, kSigned.size(), kUnsigned);
  return code;
}

// Other processes may be building the same library, so it takes its name only once it is whole.
void build(const std::string& source, const fs::path& library) {
  const fs::path folder = library.parent_path() / fmt::format("building-{}", gettid());
  fs::create_directories(folder);
  const fs::path input = folder / "kernel.metal", output = folder / "kernel.so", log = folder / "log";
  std::ofstream(input) << source;
  const fs::path translated = folder / "translated.ll", changed = folder / "changed.ll";
  bool built = run({SIMULATOR_CLANG, "@" + kFlags.string(), "-I", kHeaders, "-O1", "-march=native", "-fPIC", "-S",
                    "-emit-llvm", "-Xclang", "-disable-llvm-passes", input, "-o", translated},
                   log);
  if (built) {
    std::ofstream(changed) << with_unsigned_remainders(std::string(MappedFile(translated).text()));
    built = run({SIMULATOR_CLANG, "--no-default-config", std::string("--ld-path=") + SIMULATOR_LINKER, "-O1",
                 "-march=native", "-fPIC", "-shared", "-nostdlib", changed, "-o", output},
                log);
  }
  const std::string messages(MappedFile(log).text());
  if (built) fs::rename(output, library);
  fs::remove_all(folder);
  require(built, "{}", messages);
}

}  // namespace

bool is_installed() { return access(SIMULATOR_CLANG, X_OK) == 0; }

std::unique_ptr<CompiledKernel> compile_kernel(const std::string& source, const std::string& kernel,
                                               Language language) {
  static const size_t environment = environment_hash();
  auto compiled = std::make_unique<CompiledKernel>();
  compiled->name = kernel;
  // [1.6.2]
  const std::string whole = fmt::format("#define __METAL_VERSION__ {}\n{}{}", language == Language::metal4 ? 400 : 320,
                                        source, entry_for(source, *compiled));
  const fs::path library =
      fs::path(SIMULATOR_CACHE) / fmt::format("{}-{:016x}.so", kernel, std::hash<std::string>()(whole) ^ environment);
  if (!fs::exists(library)) build(whole, library);
  void* handle = dlopen(library.c_str(), RTLD_NOW);  // stays open, for the next device that wants it
  if (handle == nullptr) fail("{}", dlerror());
  compiled->entry = reinterpret_cast<Entry*>(dlsym(handle, "entry"));
  return compiled;
}

}  // namespace skerry::metal::simulator
