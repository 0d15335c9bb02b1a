// Values as bytes, for another process of the same program.
#pragma once

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace skerry::ranks {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

class Encoder {
 public:
  template <Plain T>
  Encoder& add(const T& value) {
    return append(std::as_bytes(std::span(&value, 1)));
  }
  Encoder& add_run(ByteView run) { return add(uint64_t{run.size()}).append(run); }
  Encoder& add_text(std::string_view text) { return add_run(std::as_bytes(std::span(text))); }

  Bytes bytes;

 private:
  Encoder& append(ByteView more);
};

class Decoder {
 public:
  explicit Decoder(ByteView bytes) : rest_(bytes) {}

  template <Plain T>
  T next() {
    T value{};
    std::memcpy(static_cast<void*>(&value), take(sizeof value).data(), sizeof value);
    return value;
  }
  ByteView next_run() { return take(next<uint64_t>()); }
  std::string next_text() { return as_text(next_run()); }
  bool at_end() const { return rest_.empty(); }

  static std::string as_text(ByteView bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

 private:
  ByteView take(size_t count);

  ByteView rest_;
};

// Variables go by number.
Bytes encode_graph(const Graph& graph, const std::function<uint64_t(Variable&)>& number_of);
void decode_graph(ByteView bytes, const std::function<std::shared_ptr<Variable>(uint64_t)>& numbered, Graph& graph);

}  // namespace skerry::ranks
