#include "server/worker.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace skerry::server {
namespace {

constexpr size_t kBurstJobs = 16;

// glibc keeps what a burst of requests has freed, in a heap for each of many threads.
void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace

void Mailbox::post(Update update) {
  {
    const std::lock_guard lock(mutex_);
    updates_.push_back(std::move(update));
  }
  posted_.notify_one();
}

std::vector<Update> Mailbox::take(Clock::duration patience) {
  std::unique_lock lock(mutex_);
  posted_.wait_for(lock, patience, [&] { return !updates_.empty(); });
  return std::exchange(updates_, {});
}

Worker::Worker(Engine& engine, Metrics& metrics)
    : engine_(engine), metrics_(metrics), stepper_([this] { run(); }), courier_([this] { deliver(); }) {}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  has_orders_.notify_one();
  has_letters_.notify_one();
  stepper_.join();
  courier_.join();
}

Worker::Ticket Worker::submit(Request request, bool logprobs, std::shared_ptr<Mailbox> mailbox, int index) {
  ++metrics_.sequences;
  const std::lock_guard lock(mutex_);
  submitted_.push_back({++last_ticket_, std::move(request), logprobs, std::move(mailbox), index});
  has_orders_.notify_one();
  return last_ticket_;
}

void Worker::cancel(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  cancelled_.push_back(ticket);
}

void Worker::run_errand(std::function<void()> errand) {
  const std::lock_guard lock(mutex_);
  errands_.push_back(std::move(errand));
  has_orders_.notify_one();
}

Clock::duration Worker::step_time() const {
  const Clock::rep began = step_began_;
  return began == 0 ? Clock::duration() : Clock::now().time_since_epoch() - Clock::duration(began);
}

std::string Worker::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Worker::run() {
  size_t most_jobs = 0;  // since there were none
  for (std::unique_lock lock(mutex_);;) {
    has_orders_.wait(lock, [&] { return !jobs_.empty() || !submitted_.empty() || !errands_.empty() || closing_; });
    if (closing_ && jobs_.empty() && submitted_.empty()) return;
    std::vector<Job> submitted = std::exchange(submitted_, {});
    const std::vector<Ticket> cancelled = std::exchange(cancelled_, {});
    const std::vector<std::function<void()>> errands = std::exchange(errands_, {});
    lock.unlock();

    step_began_ = Clock::now().time_since_epoch().count();
    for (const auto& errand : errands) errand();
    for (Job& job : submitted) start(std::move(job));
    for (const Ticket ticket : cancelled) {
      if (const auto job = jobs_.find(ticket); job != jobs_.end()) engine_.cancel(job->second.id);
    }
    most_jobs = std::max(most_jobs, jobs_.size());
    if (!jobs_.empty()) step();
    step_began_ = 0;
    if (jobs_.empty() && std::exchange(most_jobs, 0) >= kBurstJobs) return_free_memory();

    lock.lock();
    if (written_.empty()) continue;
    std::ranges::move(written_, std::back_inserter(letters_));
    written_.clear();
    failure_ = error_;
    has_letters_.notify_one();
  }
}

void Worker::start(Job submitted) {
  Job& job = jobs_[submitted.ticket] = std::move(submitted);
  Request& request = job.request;
  request.on_token = [this, &job](int32_t token) {
    written_.emplace_back(job.mailbox, Update{job.index, token});
    if (!std::exchange(job.drawing, true)) ++metrics_.drawing;
  };
  request.on_text = [this, &job](std::string_view text) { update_for(job).text += text; };
  request.on_finish = [this, &job](const Completion& completion) { finish(job, completion); };
  if (job.logprobs) {
    request.on_logprobs = [this, &job](std::span<const TokenLogprob> tokens) {
      update_for(job).logprobs.assign(tokens.begin(), tokens.end());
    };
  }
  try {
    job.id = engine_.add(std::move(request));
  } catch (const std::exception& error) {
    finish(job, {.error = error.what()});
  }
}

// A step that fails takes every request with it, and the next request finds out whether the device has recovered.
void Worker::step() {
  try {
    error_.clear();
    engine_.step();
  } catch (const std::exception& error) {
    error_ = error.what();
    log(LogLevel::error, "a step failed: {}", error_);
    for (const auto& [ticket, job] : jobs_) engine_.cancel(job.id);
    engine_.step();  // which only reports them
  }
  ++metrics_.steps;
}

Update& Worker::update_for(const Job& job) {
  if (written_.empty() || written_.back().first != job.mailbox || written_.back().second.index != job.index) {
    written_.emplace_back(job.mailbox, Update{job.index});
  }
  return written_.back().second;
}

void Worker::finish(Job& job, const Completion& completion) {
  Completion& sent = update_for(job).completion.emplace(completion);
  if (sent.error.empty()) sent.error = error_;
  if (job.drawing) --metrics_.drawing;
  if (job.drawing || sent.reason != FinishReason::cancelled) {
    metrics_.prompt_tokens += sent.prompt_tokens - sent.reused_tokens;
    metrics_.cached_tokens += sent.reused_tokens;
    metrics_.generated_tokens += std::ssize(sent.tokens);
    metrics_.drafted_tokens += sent.drafted_tokens;
    metrics_.accepted_tokens += sent.accepted_tokens;
    metrics_.prompt_seconds += sent.prompt_seconds;
    metrics_.generation_seconds += sent.generation_seconds;
  }
  if (sent.reason == FinishReason::cancelled) ++metrics_.cancelled;
  --metrics_.sequences;
  jobs_.erase(Ticket{job.ticket});
}

void Worker::deliver() {
  for (std::unique_lock lock(mutex_); !closing_;) {
    has_letters_.wait(lock, [&] { return !letters_.empty() || closing_; });
    Letters letters = std::exchange(letters_, {});
    lock.unlock();
    for (auto& [mailbox, update] : letters) mailbox->post(std::move(update));
    letters.clear();
    lock.lock();
  }
}

}  // namespace skerry::server
