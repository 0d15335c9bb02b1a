#pragma once

#include "server/call.h"

namespace skerry::server {

// A client's requests in an engine. Those that have not finished are cancelled when it is destroyed.
class Submission {
 public:
  Submission(const Call& call, Models::Lease runner);
  Submission(const Submission&) = delete;
  ~Submission();

  const Runner& runner() const { return *runner_; }

  // Encodes the contents of audio files.
  std::vector<AudioEncoder::Rows> hear(std::span<const std::string> files);

  // Throws now what the engine would have against the request.
  void check(const Request& request) const;
  void check_length(std::span<const Token> prompt) const;

  void submit(int index, Request request, bool logprobs = false);
  void cancel(int index);
  bool pending() const { return !tickets_.empty(); }

  // What has come within a moment. It is an HttpError if a request fails, the client goes, or the server stops.
  std::vector<Update> updates();

 private:
  void require_client() const;

  std::shared_ptr<void> admission_;
  MemoryClaim& memory_;
  const Models& models_;
  Models::Lease runner_;
  Gone gone_;
  Clock::time_point next_look_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::map<int, Worker::Ticket> tickets_;
};

}  // namespace skerry::server
