#include "text/jinja/budget.h"

#include <limits>

#include "base/error.h"

namespace skerry::jinja {
namespace {

constexpr int64_t kBytesPerStep = 256;
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

struct Meter {
  int64_t steps_allowed = 0;
  int64_t work_left = kUnlimited;  // in bytes copied
  // Values may be freed on another thread than made them, so only changes of this count have a meaning.
  int64_t memory = 0;
  int64_t memory_ceiling = kUnlimited;
  int nesting = 0;
};

thread_local Meter meter;

}  // namespace

Budget::Budget(int64_t steps) {
  meter.steps_allowed = steps;
  meter.work_left = steps * kBytesPerStep;
  meter.memory_ceiling = meter.memory + static_cast<int64_t>(kMaxMemoryBytes);
}

Budget::~Budget() { meter.work_left = meter.memory_ceiling = kUnlimited; }

void spend_steps(size_t steps) { spend_bytes(steps * kBytesPerStep); }

void spend_bytes(size_t bytes) {
  meter.work_left -= static_cast<int64_t>(bytes);
  if (meter.work_left < 0) fail("it has not finished within the limit of {} steps", meter.steps_allowed);
}

Nesting::Nesting() {
  if (meter.nesting == kMaxNesting) fail("it nests or recurses past the limit of {} levels", kMaxNesting);
  ++meter.nesting;
}

Nesting::~Nesting() { --meter.nesting; }

Reservation::~Reservation() { meter.memory -= static_cast<int64_t>(bytes_); }

void Reservation::grow(size_t bytes) {
  if (meter.memory + static_cast<int64_t>(bytes) > meter.memory_ceiling) {
    fail("it needs more than the limit of {} MiB of memory", kMaxMemoryBytes >> 20);
  }
  spend_bytes(bytes);
  meter.memory += static_cast<int64_t>(bytes);
  bytes_ += bytes;
}

}  // namespace skerry::jinja
