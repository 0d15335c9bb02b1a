// The thread that steps an engine. It does nothing else: a second thread wakes the clients that have something to read.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "engine/engine.h"

namespace skerry::server {

using Clock = std::chrono::steady_clock;

// What a step brought for one request.
struct Update {
  int index = 0;  // as it was submitted
  std::optional<int32_t> token;
  std::string text;
  std::vector<TokenLogprob> logprobs;
  std::optional<Completion> completion;
};

class Mailbox {
 public:
  void post(Update update);
  // All that has come, or nothing if the time runs out.
  std::vector<Update> take(Clock::duration patience);

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Update> updates_;
};

struct Metrics {
  std::atomic<int64_t> steps, prompt_tokens, cached_tokens, generated_tokens, cancelled;
  std::atomic<int64_t> drafted_tokens, accepted_tokens;
  std::atomic<double> prompt_seconds, generation_seconds;
  std::atomic<int64_t> sequences, drawing;  // that are under way, and those of them that have a token
};

class Worker {
 public:
  using Ticket = int64_t;

  Worker(Engine& engine, Metrics& metrics);
  ~Worker();

  // The request's callbacks are replaced by updates, of which the last has the completion.
  Ticket submit(Request request, bool logprobs, std::shared_ptr<Mailbox> mailbox, int index);
  void cancel(Ticket ticket);

  // Other work for the device, which runs between two steps. It must not throw.
  void run_errand(std::function<void()> errand);

  // For how long the current step has run.
  Clock::duration step_time() const;
  // Why the latest step failed, if it did.
  std::string failure() const;

 private:
  struct Job {
    Ticket ticket = 0;
    Request request;
    bool logprobs = false;
    std::shared_ptr<Mailbox> mailbox;
    int index = 0;
    RequestId id = 0;
    bool drawing = false;
  };
  using Letters = std::vector<std::pair<std::shared_ptr<Mailbox>, Update>>;

  void run();
  void start(Job job);
  void step();
  Update& update_for(const Job& job);
  void finish(Job& job, const Completion& completion);
  void deliver();

  Engine& engine_;
  Metrics& metrics_;
  std::atomic<Clock::rep> step_began_ = 0;

  // The engine's thread alone uses these.
  std::map<Ticket, Job> jobs_;
  Letters written_;
  std::string error_;

  mutable std::mutex mutex_;
  std::condition_variable has_orders_, has_letters_;
  Ticket last_ticket_ = 0;
  std::vector<Job> submitted_;
  std::vector<Ticket> cancelled_;
  std::vector<std::function<void()>> errands_;
  Letters letters_;
  std::string failure_;
  bool closing_ = false;

  std::thread stepper_, courier_;
};

}  // namespace skerry::server
