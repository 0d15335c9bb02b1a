// Decides when a program's launches become a CUDA graph. It makes no CUDA calls, so it is tested without a GPU.
#pragma once

#include <functional>
#include <string_view>

namespace skerry::cuda {

// What the lifecycle drives.
class GraphDriver {
 public:
  virtual ~GraphDriver() = default;

  virtual void launch_plainly() = 0;
  virtual bool capture() = 0;  // records the launches as a new graph
  virtual bool update() = 0;   // records them again, into the existing graph
  virtual void replay() = 0;
  virtual void discard() = 0;
};

class GraphLifecycle {
 public:
  static constexpr int kMaxFailedUpdates = 3;
  using Log = std::function<void(std::string_view event)>;

  // `log` may be empty.
  GraphLifecycle(bool enabled, Log log) : state_(enabled ? State::cold : State::disabled), log_(std::move(log)) {}

  // Starts the program's work, one way or the other. `changed` says that its arguments differ from the last run's.
  void run(GraphDriver& driver, bool changed) {
    if (state_ == State::captured && changed) update(driver);
    if (state_ == State::warm) {
      driver.capture() ? enter(State::captured, "captured") : enter(State::disabled, "disabled: the capture failed");
    } else if (state_ == State::captured) {
      note("reused");
    }
    // A plan that runs only once is not worth a capture, and the first launch of a kernel also loads it.
    if (state_ == State::cold) enter(State::warm, "warming up");
    state_ == State::captured ? driver.replay() : driver.launch_plainly();
  }

 private:
  enum class State { cold, warm, captured, disabled };

  void update(GraphDriver& driver) {
    if (driver.update()) {
      failed_updates_ = 0;
      return note("updated");
    }
    note("the update failed");
    driver.discard();
    if (++failed_updates_ < kMaxFailedUpdates) return enter(State::cold, "reset");
    enter(State::disabled, "disabled: updates keep failing");
  }

  void enter(State state, std::string_view event) {
    state_ = state;
    note(event);
  }

  void note(std::string_view event) const {
    if (log_) log_(event);
  }

  State state_;
  Log log_;
  int failed_updates_ = 0;
};

}  // namespace skerry::cuda
