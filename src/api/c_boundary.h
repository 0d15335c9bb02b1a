// What the functions of the C API share.
#pragma once

#include <span>

#include "base/error.h"
#include "skerry/skerry.h"

namespace skerry {

// Keeps the message of the exception that is being handled.
skerry_status status_of_exception() noexcept;

template <class Body>
skerry_status guarded(const Body& body) noexcept {
  try {
    body();
    return SKERRY_OK;
  } catch (...) {
    return status_of_exception();
  }
}

template <class T>
T* present(T* pointer, const char* name) {
  require(pointer != nullptr, "the argument '{}' is NULL", name);
  return pointer;
}

#define PRESENT(pointer) present(pointer, #pointer)
#define ARRAY(pointer, count) std::span((count) == 0 ? (pointer) : PRESENT(pointer), count)

}  // namespace skerry
