#include "server/models.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "files/hub.h"

namespace skerry::server {
namespace {

using namespace std::chrono_literals;
using Calendar = std::chrono::system_clock;

constexpr double kMebibyte = 1 << 20;

}  // namespace

Models::Models(Options options, Metrics& metrics)
    : options_(std::move(options)), metrics_(metrics), entries_(options_.sources.size()) {
  for (size_t i = 0; i < entries_.size(); ++i) entries_[i].status = {options_.sources[i]};
  if (entries_.size() == 1 && !options_.lazy) entries_[0].status.state = ModelStatus::loading;
  attendant_ = std::thread([this] { attend(); });
}

Models::~Models() {
  interrupt();
  attendant_.join();
}

void Models::interrupt() {
  const Lock lock(mutex_);
  interrupted_ = true;
  changed_.notify_all();
}

const std::string& Models::find(std::string_view name, bool strictly) const {
  for (const ModelSource& each : options_.sources) {
    if (name.empty() || name == each.name || name == each.name + ":latest" || name == each.source) return each.name;
  }
  if (options_.sources.size() == 1 && !strictly) return options_.sources[0].name;
  throw HttpError(404, fmt::format("model '{:.200}' not found; /v1/models lists those served", name),
                  {{"code", "model_not_found"}});
}

Models::Entry& Models::entry(const std::string& name) {
  return entries_[std::ranges::find(options_.sources, name, &ModelSource::name) - options_.sources.begin()];
}

void Models::wait(Lock& lock, const Gone& gone, const std::function<bool()>& done) {
  while (!changed_.wait_for(lock, 100ms, [&] { return interrupted_ || done(); })) {
    if (gone && gone()) throw HttpError(499, "the client has gone");
  }
  if (interrupted_) throw HttpError(503, "the server is stopping");
}

// The lock is held before and after, but not during, the work.
void Models::in_turn(Lock& lock, const std::function<void()>& work) {
  turn_taken_ = true;
  lock.unlock();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  survey_devices();
  lock.lock();
  turn_taken_ = false;
  changed_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

// Makes the first load, and then closes models as they expire.
void Models::attend() {
  Lock lock(mutex_);
  const auto attempt = [&](const std::function<void()>& work) {
    try {
      in_turn(lock, work);
    } catch (const HttpError&) {  // NOLINT(bugprone-empty-catch): it is in the log and the model's status
    }
  };
  const bool at_once = entries_[0].status.state == ModelStatus::loading;
  attempt([&] { at_once ? load(entries_[0], LoadStep::commit) : void(); });
  for (Entry& each : entries_) {
    if (each.status.file || at_once) continue;
    lock.unlock();
    try {
      open(each);
    } catch (const std::exception& error) {
      log(LogLevel::error, "{}", error.what());
    }
    lock.lock();
  }
  while (!changed_.wait_for(lock, 250ms, [&] { return interrupted_.load(); })) {
    for (Entry& each : entries_) {
      const auto expiry = each.status.expiry;
      if (!turn_taken_ && each.users == 0 && expiry && *expiry <= Calendar::now()) attempt([&] { close(each); });
    }
  }
}

Models::Lease Models::acquire(const std::string& name, const Gone& gone, std::optional<double> keep_alive) {
  Entry& wanted = entry(name);
  Lock lock(mutex_);
  const auto usable = [&] { return wanted.status.state == ModelStatus::ready && !wanted.draining; };
  wait(lock, gone, [&] { return usable() || !turn_taken_; });
  if (!usable()) in_turn(lock, [&] { load(wanted, LoadStep::commit); });
  return lease(wanted, keep_alive);
}

Models::Lease Models::lease(Entry& entry, std::optional<double> keep_alive) {
  ++entry.users;
  entry.keep_alive = keep_alive;
  entry.status.expiry.reset();
  return {entry.runner.get(), [this, &entry](Runner*) {
            const Lock lock(mutex_);
            entry.last_used = Clock::now();
            if (--entry.users > 0) return;
            if (entry.keep_alive >= 0) {
              const std::chrono::duration<double> seconds(std::min(*entry.keep_alive, 1e9));
              entry.status.expiry = Calendar::now() + std::chrono::duration_cast<Calendar::duration>(seconds);
            }
            if (entry.draining) changed_.notify_all();
          }};
}

ModelStatus Models::drive(const std::string& name, std::optional<LoadStep> step, const Gone& gone) {
  Entry& driven = entry(name);
  Lock lock(mutex_);
  wait(lock, gone, [&] { return !turn_taken_; });
  in_turn(lock, [&] { step ? load(driven, *step) : close(driven); });
  return driven.status;
}

std::shared_ptr<const ModelFile> Models::open(Entry& entry) {
  const Progress watcher = options_.watch_download ? options_.watch_download() : Progress();
  const Progress stoppable = [&](std::string_view label, int64_t done, int64_t total) {
    require(!interrupted_, "the server is stopping");
    if (watcher) watcher(label, done, total);
  };
  const auto file = std::make_shared<ModelFile>(open_model_file(resolve_model(entry.status.source, stoppable)));
  if (options_.add_encoders) options_.add_encoders(*file);
  const Lock lock(mutex_);
  return entry.status.file = file;
}

ModelStatus Models::describe(const std::string& name) {
  const auto status = [&] { return Lock(mutex_), entry(name).status; };
  try {
    if (!status().file) open(entry(name));
  } catch (const Error& error) {
    throw HttpError(500, error.what());
  }
  return status();
}

void Models::fit(Entry& entry) {
  auto runner = std::make_unique<Runner>(*open(entry), options_.runner);
  const Lock lock(mutex_);
  entry.status.plan = runner->plan();
  entry.runner.swap(runner);
}

void Models::load(Entry& entry, LoadStep until) {
  ModelStatus& status = entry.status;
  if (entry.runner && entry.runner->engine().loaded() >= until) return;
  const auto report = [&](ModelStatus::State state, double progress, const std::string& error = "") {
    const Lock lock(mutex_);
    status.state = state, status.progress = progress, status.error = error;
  };
  const Clock::time_point began = Clock::now();
  try {
    report(ModelStatus::loading, 0);
    if (!entry.runner) fit(entry);
    if (until > LoadStep::fit && entry.runner->engine().loaded() == LoadStep::fit && make_room(entry)) fit(entry);
    entry.runner->load(
        until,
        [&](std::string_view, int64_t done, int64_t total) {
          require(!interrupted_, "the server is stopping");
          report(ModelStatus::loading, 0.99 * static_cast<double>(done) / static_cast<double>(total));
        },
        metrics_);
  } catch (const std::exception& error) {
    const std::string message = fmt::format("{} could not be loaded: {}", status.name, error.what());
    log(LogLevel::error, "{}", message);
    close(entry);
    report(ModelStatus::failed, 0, message);
    throw HttpError(500, message);
  }
  if (until < LoadStep::commit) return report(until == LoadStep::fit ? ModelStatus::fitted : ModelStatus::allocated, 0);
  const MemoryPlan& plan = entry.runner->plan();
  announce("offloaded {}/{} layers to GPU", plan.gpu_layers, plan.layers);
  announce("loaded {} on {} in {:.1f} s: {:.0f} MiB, with a context of {} tokens and a cache of {}", status.name,
           plan.device_names(), std::chrono::duration<double>(Clock::now() - began).count(), plan.bytes() / kMebibyte,
           plan.sizes.context, plan.sizes.cache_tokens);
  report(ModelStatus::ready, 1);
}

// Idle models go for the sake of a whole context. A busy one goes, once it is idle, only if nothing else would fit.
bool Models::make_room(const Entry& entry) {
  for (bool closed_any = false;; closed_any = true) {
    DeviceInfo device;  // all the chosen ones together
    for (const std::shared_ptr<Device>& chosen : entry.runner->engine().devices().chosen) {
      const DeviceInfo info = chosen->info();
      if (std::exchange(device.name, info.name) == info.name) continue;
      device.total_bytes += info.total_bytes, device.free_bytes += info.free_bytes;
    }
    Lock lock(mutex_);
    Entry* victim = nullptr;
    int loaded = 0;
    size_t held = 0;  // a system counts a cache as free until it is written
    for (Entry& other : entries_) {
      if (!other.holds_memory()) continue;
      ++loaded;
      held += is_gpu(device.name) ? other.status.plan->gpu_bytes() : other.status.plan->bytes();
      const auto rank = [](const Entry& each) { return std::pair(each.users > 0, each.last_used); };
      if (victim == nullptr || rank(other) < rank(*victim)) victim = &other;
    }
    if (victim == nullptr) return closed_any;
    const size_t room = std::min(device.free_bytes, device.total_bytes - std::min(device.total_bytes, held));
    const size_t needed = victim->users > 0 ? entry.runner->plan().bytes() : entry.runner->wanted_bytes();
    const bool crowded = options_.max_loaded > 0 && loaded >= options_.max_loaded;
    if (!crowded && (device.total_bytes == 0 || needed <= room)) return closed_any;
    lock.unlock();
    close(*victim);
  }
}

void Models::close(Entry& entry) {
  std::unique_ptr<Runner> runner;  // goes after the lock
  Lock lock(mutex_);
  entry.draining = true;
  changed_.wait(lock, [&] { return entry.users == 0; });
  entry.draining = false;
  if (entry.holds_memory()) announce("closed {}", entry.status.name);
  runner = std::move(entry.runner);
  ModelStatus& status = entry.status;
  status.state = ModelStatus::closed, status.progress = 0;
  status.error.clear(), status.plan.reset(), status.expiry.reset();
}

void Models::survey_devices() {
  try {
    const RunnerOptions& runner = options_.runner;
    if (!probes_) probes_ = open_devices(runner.device, runner.threads, runner.engine.split, [] { return 0; });
    std::vector<DeviceInfo> devices;
    for (const std::shared_ptr<Device>& probe : probes_->all()) devices.push_back(probe->info());
    const Lock lock(mutex_);
    devices_ = std::move(devices);
  } catch (const Error& error) {
    log(LogLevel::warn, "{}", error.what());
  }
}

std::vector<DeviceInfo> Models::devices() const { return Lock(mutex_), devices_; }

std::vector<ModelStatus> Models::statuses() const {
  const Lock lock(mutex_);
  std::vector<ModelStatus> statuses;
  for (const Entry& each : entries_) {
    ModelStatus& status = statuses.emplace_back(each.status);
    if (status.state != ModelStatus::ready) continue;
    status.step_time = each.runner->worker().step_time();
    status.error = each.runner->worker().failure();
  }
  return statuses;
}

}  // namespace skerry::server
