#pragma once

#include <map>
#include <string>

#include "backends/metal/driver.h"

namespace skerry::metal {

// Counts a device's runs, and captures those that were asked for.
class Capture {
 public:
  // `run` counts from 1, and 0 asks for none.
  Capture(Driver& driver, int64_t run);

  void request_next(const std::string& path) { paths_[runs_ + 1] = path; }

  // Lives for one run.
  class Scope {
   public:
    explicit Scope(Capture& capture);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    bool is_recording() const { return recorder_ != nullptr; }

   private:
    Driver* recorder_ = nullptr;
  };

 private:
  Driver& driver_;
  int64_t runs_ = 0;
  std::map<int64_t, std::string> paths_;  // by run
};

}  // namespace skerry::metal
