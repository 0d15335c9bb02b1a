#include "server/submission.h"

#include <future>

#include "files/audio.h"
#include "server/long_text.h"

namespace skerry::server {
namespace {

constexpr std::chrono::milliseconds kLookInterval(25);  // at whether the client is still there
constexpr int kMaxSoundSeconds = 600;

}  // namespace

Submission::Submission(const Call& call, Models::Lease runner)
    : admission_(call.admission),
      memory_(call.memory),
      models_(call.models),
      runner_(std::move(runner)),
      gone_(call.http.gone) {}

Submission::~Submission() {
  for (const auto& [index, ticket] : tickets_) runner_->worker().cancel(ticket);
}

void Submission::require_client() const {
  if (gone_()) throw HttpError(499, "the client has gone");
  if (models_.interrupted()) throw HttpError(503, "the server is stopping");
}

std::vector<AudioEncoder::Rows> Submission::hear(std::span<const std::string> files) {
  memory_.set_tokenizing(false);
  const AudioEncoder& ears = runner_->ears();
  std::vector<AudioEncoder::Rows> clips;
  int64_t total = 0;
  for (const std::string& file : files) {
    std::vector<float> samples = decode_audio(std::as_bytes(std::span(file)), ears.rate(), kMaxSoundSeconds);
    require((total += std::ssize(samples)) <= int64_t{kMaxSoundSeconds} * ears.rate(),
            "the sounds are past the limit of {} seconds in all", kMaxSoundSeconds);
    memory_.add(samples.size() * sizeof(float));
    const auto errand = std::make_shared<std::packaged_task<AudioEncoder::Rows()>>(
        [&ears, samples = std::move(samples)] { return ears.encode(samples); });
    std::future<AudioEncoder::Rows> rows = errand->get_future();
    runner_->worker().run_errand([errand] { (*errand)(); });
    do require_client();
    while (rows.wait_for(kLookInterval) != std::future_status::ready);
    clips.push_back(rows.get());
  }
  return clips;
}

void Submission::check_length(std::span<const Token> prompt) const {
  const int context = runner_->plan().sizes.context;
  if (std::ssize(prompt) > context) prompt_too_long(std::ssize(prompt), context);
}

void Submission::check(const Request& request) const {
  check_length(request.prompt);
  runner_->engine().check(request);
}

void Submission::submit(int index, Request request, bool logprobs) {
  memory_.set_tokenizing(false);
  tickets_[index] = runner_->worker().submit(std::move(request), logprobs, mailbox_, index);
}

void Submission::cancel(int index) {
  if (const auto ticket = tickets_.find(index); ticket != tickets_.end()) runner_->worker().cancel(ticket->second);
}

std::vector<Update> Submission::updates() {
  if (const Clock::time_point now = Clock::now(); now >= next_look_) {
    require_client();
    next_look_ = now + kLookInterval;
  }
  std::vector<Update> updates = mailbox_->take(kLookInterval);
  for (const Update& update : updates) {
    if (!update.completion) continue;
    tickets_.erase(update.index);
    if (!update.completion->error.empty()) throw HttpError(500, update.completion->error);
  }
  return updates;
}

}  // namespace skerry::server
