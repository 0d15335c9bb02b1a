// The served models. They load on demand, one at a time, and those that were used least recently make room.
#pragma once

#include "base/log.h"
#include "server/http.h"
#include "server/runner.h"

namespace skerry::server {

// Supervisors read these lines, so they are written unless the log is only for errors.
template <class... Args>
void announce(fmt::format_string<Args...> format, const Args&... arguments) {
  if (log_enabled(LogLevel::warn)) write_log(LogLevel::info, format.get(), fmt::make_format_args(arguments...));
}

struct ModelSource {
  std::string name, source;  // what clients call it, and what resolve_model() takes
};

struct ModelStatus : ModelSource {
  enum State { closed, loading, fitted, allocated, ready, failed };

  State state = closed;
  double progress = 0;
  std::string error;                      // of the load, or of the latest step
  std::shared_ptr<const ModelFile> file;  // null until it has been opened
  std::optional<MemoryPlan> plan;
  Clock::duration step_time{};
  std::optional<std::chrono::system_clock::time_point> expiry;
};

class Models {
 public:
  using Lease = std::shared_ptr<Runner>;  // the model stays loaded while one is held

  struct Options {
    std::vector<ModelSource> sources;
    RunnerOptions runner;
    std::function<void(ModelFile& file)> add_encoders;  // from a projector file
    std::function<Progress()> watch_download;
    int max_loaded = 0;  // 0 for as many as fit
    bool lazy = false;   // even a single model waits to be asked for
  };

  Models(Options options, Metrics& metrics);
  ~Models();

  // A single model answers to any name, and an empty name means the first. Any other is an HttpError.
  const std::string& find(std::string_view name, bool strictly = false) const;

  // After this use the model stays for `keep_alive` seconds, or for good if that is negative or absent.
  Lease acquire(const std::string& name, const Gone& gone, std::optional<double> keep_alive = std::nullopt);

  // Loads the model as far as a step. With none, closes it once its requests have ended.
  ModelStatus drive(const std::string& name, std::optional<LoadStep> step, const Gone& gone);

  // These never wait for a load or a device.
  std::vector<ModelStatus> statuses() const;
  std::vector<DeviceInfo> devices() const;  // as of the latest load or close

  // With its file, which is opened if need be.
  ModelStatus describe(const std::string& name);

  // Makes all that waits, or loads, give up.
  void interrupt();
  bool interrupted() const { return interrupted_; }

 private:
  struct Entry {
    ModelStatus status;
    std::unique_ptr<Runner> runner;
    int users = 0;
    bool draining = false;
    Clock::time_point last_used;
    std::optional<double> keep_alive;

    bool holds_memory() const { return status.state == ModelStatus::allocated || status.state == ModelStatus::ready; }
  };
  using Lock = std::unique_lock<std::mutex>;

  Entry& entry(const std::string& name);
  void wait(Lock& lock, const Gone& gone, const std::function<bool()>& done);
  void in_turn(Lock& lock, const std::function<void()>& work);
  void attend();
  Lease lease(Entry& entry, std::optional<double> keep_alive);

  // Only the thread whose turn it is calls these, with no lock.
  void load(Entry& entry, LoadStep until);
  void fit(Entry& entry);
  bool make_room(const Entry& entry);
  void close(Entry& entry);
  void survey_devices();
  std::shared_ptr<const ModelFile> open(Entry& entry);

  Options options_;
  Metrics& metrics_;
  std::optional<DeviceList> probes_;
  std::atomic<bool> interrupted_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Entry> entries_;
  std::vector<DeviceInfo> devices_;
  bool turn_taken_ = true;  // at first by the attendant
  std::thread attendant_;
};

}  // namespace skerry::server
