#include "backends/metal/capture.h"

#include <fmt/format.h>
#include <unistd.h>

#include "base/log.h"

namespace skerry::metal {

Capture::Capture(Driver& driver, int64_t run) : driver_(driver) {
  // Metal will not replace a trace, so each process has its own name.
  if (run > 0) paths_[run] = fmt::format("skerry-{}.gputrace", getpid());
}

Capture::Scope::Scope(Capture& capture) {
  const int64_t run = ++capture.runs_;
  const auto request = capture.paths_.extract(run);
  if (!request) return;
  const std::string& path = request.mapped();
  const std::string failure = capture.driver_.start_capture(path);
  if (!failure.empty()) {
    log(LogLevel::error, "cannot capture computation {} to {}: {}. Is METAL_CAPTURE_ENABLED=1 set?", run, path,
        failure);
    return;
  }
  recorder_ = &capture.driver_;
  // Whoever asked for a trace wants to know where it is, at any level of logging.
  write_log(LogLevel::info, "capturing computation {} to {}", fmt::make_format_args(run, path));
}

Capture::Scope::~Scope() {
  if (recorder_ != nullptr) recorder_->stop_capture();
}

}  // namespace skerry::metal
