#include "ranks/job.h"

#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "base/log.h"
#include "base/settings.h"
#include "ranks/group.h"
#include "ranks/machine.h"
#include "ranks/open_mpi.h"
#include "ranks/weights.h"

namespace skerry::ranks {
namespace {

// Each is followed by a message of so many bytes.
struct OrderHeader {
  Verb verb;
  uint64_t worker, number, bytes;
};

struct AnswerHeader {
  uint64_t failed, bytes;
};

template <class T>
std::span<std::byte> bytes_of(T& header) {
  return std::as_writable_bytes(std::span(&header, 1));
}

struct Job {
  OpenMpi mpi;
  Seat seat{*mpi.peers()};
  std::vector<std::mutex> turns = std::vector<std::mutex>(mpi.size());
  std::atomic<uint64_t> last_worker = 0;
  bool stopped = false;
};

// It is never destroyed, since devices may outlast the program's run.
Job* job = nullptr;

class RemoteLink final : public Link {
 public:
  explicit RemoteLink(int rank) : rank_(rank), worker_(++job->last_worker) {}

  void send(const Order& order) override {
    if (job->stopped) return;
    const Bytes variable = order.variable != nullptr ? encode_variable(*order.variable) : Bytes();
    const ByteView body = order.variable != nullptr ? variable : order.bytes;
    OrderHeader header{order.verb, worker_, order.number, body.size()};
    job->mpi.send(rank_, bytes_of(header));
    job->mpi.send(rank_, body);
  }

  ByteView answer() override {
    if (job->stopped) return {};
    AnswerHeader header{};
    job->mpi.await(rank_, bytes_of(header));
    answer_.resize(header.bytes);
    job->mpi.receive(rank_, answer_);
    if (header.failed != 0) fail("rank {}: {}", rank_, Decoder::as_text(answer_));
    return answer_;
  }

  std::mutex& turns() override { return job->turns[rank_]; }

  std::string whereabouts() const override { return fmt::format("@{}", rank_); }

  void ask(const Order& order) {
    const std::lock_guard turn(turns());
    send(order);
    answer();
  }

 private:
  int rank_;
  uint64_t worker_;
  Bytes answer_;
};

struct Opening {
  int32_t threads;
  bool named_alone, by_tensors;
};

Worker worker_on(const Seat::Opened& opened, const Opening& opening) {
  return {opened.device, opened.users, opening.by_tensors ? job->mpi.peers() : nullptr};
}

// What the ranks after the first do.
class Follower {
 public:
  void serve() {
    for (OrderHeader header{}; header.verb != Verb::stop;) {
      job->mpi.await(0, bytes_of(header));
      body_.resize(header.bytes);
      job->mpi.receive(0, body_);
      try {
        answer(false, carry_out(header));
      } catch (const std::exception& error) {
        answer(true, std::as_bytes(std::span(std::string_view(error.what()))));
      }
    }
  }

 private:
  struct Lent {
    Worker worker;
    VariableDecoder variables;
  };

  static void answer(bool failed, ByteView bytes) {
    AnswerHeader header{failed, bytes.size()};
    job->mpi.send(0, bytes_of(header));
    job->mpi.send(0, bytes);
  }

  ByteView carry_out(const OrderHeader& header) {
    if (header.verb == Verb::open) {
      lent_.emplace(header.worker, Lent{open()});
    } else if (header.verb == Verb::close) {
      lent_.erase(header.worker);
    } else if (header.verb == Verb::load) {
      auto& [worker, variables] = lent_.at(header.worker);
      const Variable variable = variables.decode(body_);
      worker.carry_out({header.verb, header.number, {}, &variable});
    } else if (header.verb != Verb::stop) {
      return lent_.at(header.worker).worker.carry_out({header.verb, header.number, body_});
    }
    return {};
  }

  Worker open() const {
    Decoder in(body_);
    const std::string version = in.next_text();
    require(version == SKERRY_VERSION, "this is Skerry {}, but the first rank is {}", SKERRY_VERSION, version);
    const auto opening = in.next<Opening>();
    return worker_on(job->seat.open(in.next_text(), opening.threads, opening.named_alone), opening);
  }

  std::map<uint64_t, Lent> lent_;
  Bytes body_;
};

}  // namespace

int run_in_job(const std::function<int()>& program) {
  if (!settings().mpi_ranks) return program();
  widen_single_core_binding();
  if (settings().mpi_ranks.text == "1") return program();
  try {
    job = new Job;
  } catch (const Error& error) {
    log(LogLevel::error, "mpirun started this program, but Open MPI cannot be used: {}", error.what());
    return EXIT_FAILURE;
  }
  int status = EXIT_SUCCESS;
  if (job->mpi.rank() == 0) {
    status = program();
    for (int rank = 1; rank < job_size(); ++rank) RemoteLink(rank).ask({Verb::stop});
    job->stopped = true;
  } else {
    Follower().serve();
  }
  job->mpi.finish();
  return status;
}

int job_size() { return job == nullptr ? 1 : job->mpi.size(); }

bool job_reads_a_terminal() { return settings().mpi_ranks && launcher_reads_a_terminal(); }

std::vector<std::shared_ptr<Device>> open_job_devices(std::span<const std::string> names, int threads,
                                                      bool by_tensors) {
  require(names.size() == 1 || std::ssize(names) == job_size(),
          "there should be one device, or one for each of the {} ranks, but there are {}", job_size(), names.size());
  const Opening opening{threads, names.size() > 1, by_tensors};
  const Seat::Opened own = job->seat.open(names[0], threads, opening.named_alone);
  std::vector<std::shared_ptr<Device>> devices;
  std::vector<std::unique_ptr<Link>> links;
  for (int rank = 0; rank < job_size(); ++rank) {
    if (rank == 0) {
      links.push_back(link_to(worker_on(own, opening), false));
    } else {
      auto link = std::make_unique<RemoteLink>(rank);
      link->ask(
          {Verb::open, 0, Encoder().add_text(SKERRY_VERSION).add(opening).add_text(names[rank % names.size()]).bytes});
      links.push_back(std::move(link));
    }
    if (!by_tensors || rank + 1 == job_size()) devices.push_back(open_group(std::exchange(links, {}), *own.device));
  }
  return devices;
}

}  // namespace skerry::ranks
