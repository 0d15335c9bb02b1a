// Scopes with and without the GIL. While Python shuts down, it ends a daemon thread that asks for the GIL by unwinding
// its stack, which would abort the process from within a destructor. Here such a thread sleeps instead.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace skerry::python {

template <class Take>
auto take_gil(const Take& take) noexcept {
  try {
    return take();
  } catch (...) {
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    take_gil([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = take_gil(PyGILState_Ensure);
};

}  // namespace skerry::python
