#include "skerry/progress_bar.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <indicators/progress_bar.hpp>
#include <memory>
#include <optional>

#include "text/byte_count.h"

namespace skerry {
namespace {

class TerminalBar {
 public:
  TerminalBar(ProgressUnit unit, std::chrono::milliseconds delay) : unit_(unit), delay_(delay) {}
  ~TerminalBar() { finish(); }

  void update(std::string_view label, int64_t done, int64_t total) {
    using namespace std::chrono_literals;
    const auto now = std::chrono::steady_clock::now();
    if (!due_) due_ = now + delay_;
    if (now < *due_) return;
    if (!bar_ || label != label_) {
      if (done >= total) return;
      start(label);
    }
    if (bar_->is_completed() || (done < total && now - drawn_ < 100ms)) return;
    drawn_ = now;
    bar_->set_option(indicators::option::PostfixText(fmt::format("{} of {}", amount(done), amount(total))));
    bar_->set_progress(done >= total ? 100 : done * 100 / total);
  }

 private:
  void start(std::string_view label) {
    namespace option = indicators::option;
    finish();
    label_ = label;
    drawn_ = {};
    bar_.emplace(option::BarWidth(20), option::PrefixText(fmt::format("{:<24.24} ", label)),
                 option::ShowPercentage(true), option::Stream(std::cerr));
  }

  void finish() {
    if (bar_ && !bar_->is_completed()) std::cerr << '\n';
  }

  std::string amount(int64_t count) const {
    return unit_ == ProgressUnit::bytes ? format_bytes(count) : std::to_string(count);
  }

  ProgressUnit unit_;
  std::chrono::milliseconds delay_;
  std::optional<std::chrono::steady_clock::time_point> due_;
  std::string label_;
  std::optional<indicators::ProgressBar> bar_;
  std::chrono::steady_clock::time_point drawn_;
};

}  // namespace

Progress progress_bar(ProgressUnit unit, std::chrono::milliseconds delay) {
  if (isatty(STDERR_FILENO) == 0) return [](std::string_view, int64_t, int64_t) {};
  return std::bind_front(&TerminalBar::update, std::make_shared<TerminalBar>(unit, delay));
}

}  // namespace skerry
