#include "ranks/group.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "plan/placement.h"

namespace skerry::ranks {
namespace {

// A fit counts one device's working memory and reserve, which each further rank needs too.
constexpr size_t kBytesOfAFurtherRank = size_t{2} << 30;

class LocalLink final : public Link {
 public:
  LocalLink(Worker worker, bool own_thread) : worker_(std::move(worker)), own_thread_(own_thread) {}

  void send(const Order& order) override {
    order_ = &order;
    if (own_thread_) running_ = std::async(std::launch::async, &Worker::carry_out, &worker_, order);
  }
  ByteView answer() override { return own_thread_ ? running_.get() : worker_.carry_out(*order_); }
  std::mutex& turns() override { return turns_; }
  const Worker* local_worker() const override { return &worker_; }

 private:
  Worker worker_;
  bool own_thread_;
  const Order* order_ = nullptr;
  std::future<ByteView> running_;
  std::mutex turns_;
};

// The links, which buffers and programs keep alive.
class Team {
 public:
  using Listener = std::function<void(size_t rank, ByteView answer)>;

  explicit Team(std::vector<std::unique_ptr<Link>> links) : links_(std::move(links)) {}
  ~Team() { ask({Verb::close}); }

  size_t size() const { return links_.size(); }
  const Link& first() const { return *links_.front(); }
  uint64_t new_number() { return ++last_number_; }

  // All ranks answer, even after one has failed, so that they stay in step.
  void ask(const Order& order, const Listener& listener = {}) {
    const std::lock_guard turn(*this);
    for (const std::unique_ptr<Link>& link : links_) link->send(order);
    std::exception_ptr failure;
    for (size_t rank = 0; rank < links_.size(); ++rank) {
      try {
        const ByteView answer = links_[rank]->answer();
        if (listener) listener(rank, answer);
      } catch (...) {
        if (!failure) failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  }

  std::vector<Description> describe() {
    std::vector<Description> all;
    ask({Verb::describe}, [&](size_t, ByteView answer) { all.push_back(Description::decode(answer)); });
    return all;
  }

  // Always in the order of the ranks, so that teams with ranks in common take turns.
  void lock() {
    for (const std::unique_ptr<Link>& link : links_) link->turns().lock();
  }
  void unlock() {
    for (const std::unique_ptr<Link>& link : links_) link->turns().unlock();
  }

 private:
  std::vector<std::unique_ptr<Link>> links_;
  std::atomic<uint64_t> last_number_ = 0;
};

// Stands for a variable or a plan that the workers hold.
struct Handle final : Buffer {
  explicit Handle(std::shared_ptr<Team> holders) : team(std::move(holders)), number(team->new_number()) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() override { team->ask({Verb::forget, number}); }

  std::shared_ptr<Team> team;
  uint64_t number;
};

class GroupProgram final : public Program {
 public:
  GroupProgram(std::shared_ptr<Team> team, const Graph& graph, Schedule& schedule)
      : plan_(std::move(team)), inputs_(schedule.input_bytes), outputs_(schedule.output_bytes) {
    const auto number_of = [&](Variable& variable) {
      return static_cast<const Handle&>(*buffers_.emplace_back(variable.buffer)).number;
    };
    plan_.team->ask({Verb::compile, plan_.number, encode_graph(graph, number_of)}, [&](size_t rank, ByteView) {
      const Worker* worker = plan_.team->first().local_worker();
      if (rank == 0 && worker != nullptr) schedule.steps = worker->schedule(plan_.number).steps;
    });
  }

  std::span<std::byte> inputs() override { return inputs_; }
  std::span<const std::byte> outputs() override { return outputs_; }

  void run() override {
    plan_.team->ask({Verb::run, plan_.number, inputs_}, [this](size_t rank, ByteView answer) {
      if (rank > 0) return;
      require(answer.size() == outputs_.size(), "a plan has {} bytes of outputs, but a rank sent {}", outputs_.size(),
              answer.size());
      std::copy(answer.begin(), answer.end(), outputs_.begin());
    });
  }

  std::vector<double> profile() override {
    std::vector<double> seconds;
    plan_.team->ask({Verb::profile, plan_.number, inputs_}, [&](size_t rank, ByteView answer) {
      for (Decoder in(answer); rank == 0 && !in.at_end();) seconds.push_back(in.next<double>());
    });
    return seconds;
  }

 private:
  std::vector<std::shared_ptr<Buffer>> buffers_;
  Handle plan_;
  Bytes inputs_, outputs_;
};

std::string_view kind_of(std::string_view name) { return name.substr(0, name.find(':')); }

class Group final : public GraphDevice {
 public:
  Group(std::vector<std::unique_ptr<Link>> links, const Device& like)
      : team_(std::make_shared<Team>(std::move(links))), like_(like.info()), fusions_(like.fusions()) {
    for (const Description& rank : team_->describe()) {
      require(kind_of(rank.name) == kind_of(like_.name),
              "all ranks need the same kind of device, but there are {} and {}", like_.name, rank.name);
    }
  }

  DeviceInfo info() const override {
    std::vector<DeviceInfo> parts;
    for (const Description& rank : team_->describe()) {
      DeviceInfo& part = parts.emplace_back(like_);
      part.name = rank.name + team_->first().whereabouts();
      part.total_bytes = rank.total_bytes;
      part.free_bytes = rank.free_bytes;
    }
    return as_one_device(parts);
  }

  size_t ranks() const override { return team_->size(); }
  Fusions fusions() const override { return fusions_; }

  std::shared_ptr<Buffer> load(const Variable& variable) override {
    auto handle = std::make_shared<Handle>(team_);
    team_->ask({Verb::load, handle->number, {}, &variable});
    return handle;
  }

  std::unique_ptr<Program> compile_graph(const Graph& graph, Schedule& schedule) override {
    // Those that serve only work that is left out still shape the division.
    for (const Node& node : graph.nodes()) {
      if (const std::shared_ptr<Variable> variable = variable_of(node)) load_variable(*variable, *this);
    }
    return std::make_unique<GroupProgram>(team_, graph, schedule);
  }

  std::vector<size_t> weight_bytes() const override {
    std::vector<size_t> bytes;
    for (const Description& rank : team_->describe()) bytes.push_back(rank.weight_bytes);
    return bytes;
  }

 private:
  std::shared_ptr<Team> team_;
  DeviceInfo like_;
  Fusions fusions_;
};

}  // namespace

std::unique_ptr<Link> link_to(Worker worker, bool own_thread) {
  return std::make_unique<LocalLink>(std::move(worker), own_thread);
}

std::shared_ptr<GraphDevice> open_group(std::vector<std::unique_ptr<Link>> links, const Device& like) {
  return std::make_shared<Group>(std::move(links), like);
}

DeviceInfo as_one_device(std::span<const DeviceInfo> parts) {
  const size_t least_free = std::ranges::min(parts, {}, &DeviceInfo::free_bytes).free_bytes;
  DeviceInfo info = parts.front();
  if (parts.size() > 1) info.description += fmt::format("; {} such, split by tensors", parts.size());
  info.total_bytes = parts.size() * std::ranges::min(parts, {}, &DeviceInfo::total_bytes).total_bytes;
  info.free_bytes = least_free + (parts.size() - 1) * (least_free - std::min(least_free, kBytesOfAFurtherRank));
  return info;
}

std::shared_ptr<GraphDevice> split_by_tensors(const std::vector<std::shared_ptr<Device>>& devices) {
  std::vector<std::string> names(devices.size());
  std::ranges::transform(devices, names.begin(), [](const auto& device) { return device->info().name; });
  std::vector<std::unique_ptr<Link>> links;
  for (std::unique_ptr<Peers>& peers : thread_peers(static_cast<int>(devices.size()))) {
    const size_t rank = links.size();
    const auto users = static_cast<int>(std::ranges::count(names, names[rank]));
    links.push_back(link_to({devices[rank], users, std::move(peers)}, rank > 0));
  }
  return open_group(std::move(links), *devices.front());
}

}  // namespace skerry::ranks
