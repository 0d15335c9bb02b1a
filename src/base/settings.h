#pragma once

#include <string>

namespace skerry {

// Every environment variable that Skerry reads: field, name.
#define SKERRY_SETTINGS(X)                                 \
  X(log, "SKERRY_LOG")                                     \
  X(cpu_target, "SKERRY_CPU_TARGET")                       \
  X(cuda_graph_debug, "SKERRY_CUDA_GRAPH_DEBUG")           \
  X(cuda_disable_graphs, "SKERRY_CUDA_DISABLE_GRAPHS")     \
  X(cuda_no_pinned, "SKERRY_CUDA_NO_PINNED")               \
  X(cuda_p2p, "SKERRY_CUDA_P2P")                           \
  X(cuda_force_sm80, "SKERRY_CUDA_FORCE_SM80")             \
  X(metal_capture_compute, "SKERRY_METAL_CAPTURE_COMPUTE") \
  X(metal_tensor_disable, "SKERRY_METAL_TENSOR_DISABLE")   \
  X(mpi_ranks, "OMPI_COMM_WORLD_SIZE")                     \
  X(mpi_local_ranks, "OMPI_COMM_WORLD_LOCAL_SIZE")         \
  X(mpi_libraries, "OMPI_LIBDIR_LOC")                      \
  X(hf_home, "HF_HOME")                                    \
  X(hf_hub_cache, "HF_HUB_CACHE")                          \
  X(hf_endpoint, "HF_ENDPOINT")                            \
  X(hf_token, "HF_TOKEN")                                  \
  X(ollama_models, "OLLAMA_MODELS")                        \
  X(home, "HOME")                                          \
  X(xdg_cache_home, "XDG_CACHE_HOME")

// A variable's value. Unset, empty and "0" all mean off, and leave the text empty.
struct Setting {
  std::string text;
  explicit operator bool() const { return !text.empty(); }
};

struct Settings {
#define SKERRY_FIELD(field, name) Setting field;
  SKERRY_SETTINGS(SKERRY_FIELD)
#undef SKERRY_FIELD
};

// Reads the environment on the first call and never again.
const Settings& settings();

}  // namespace skerry
