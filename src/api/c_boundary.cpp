#include "api/c_boundary.h"

#include <cstdio>
#include <cstdlib>

namespace {

// Of fixed size, since it must also work when memory has run out.
thread_local char last_error[4096];

skerry_status record(skerry_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

}  // namespace

skerry_status skerry::status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(SKERRY_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return record(SKERRY_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return record(SKERRY_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(SKERRY_INTERNAL_ERROR, "an unknown exception");
  }
}

const char* skerry_last_error() { return last_error; }
const char* skerry_version() { return SKERRY_VERSION; }
void skerry_free(void* memory) { std::free(memory); }
