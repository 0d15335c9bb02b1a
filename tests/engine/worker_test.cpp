#include "server/worker.h"

#include "engine/tiny_model.h"

namespace skerry::testing {
namespace {

class FailingDevice : public WatchedDevice {
 public:
  std::unique_ptr<Program> compile(const Schedule& schedule) override {
    require(!broken, "out of memory");
    return WatchedDevice::compile(schedule);
  }

  std::atomic<bool> broken = true;
};

TEST(Worker, OutlivesAStepThatFails) {
  const auto device = std::make_shared<FailingDevice>();
  Engine engine(tiny_model(), device);
  server::Metrics metrics;
  server::Worker worker(engine, metrics);
  const Request request = seeded_request(random_tokens(70, 1), 5);
  const auto complete = [&] {
    const auto mailbox = std::make_shared<server::Mailbox>();
    worker.submit(request, false, mailbox, 0);
    for (;;) {
      for (const server::Update& update : mailbox->take(std::chrono::seconds(1))) {
        if (update.completion) return *update.completion;
      }
    }
  };
  EXPECT_EQ(complete().error, "out of memory");
  EXPECT_EQ(worker.failure(), "out of memory");
  device->broken = false;
  EXPECT_EQ(complete().tokens, alone(request));
  EXPECT_EQ(worker.failure(), "");
  EXPECT_EQ(metrics.sequences, 0);
}

}  // namespace
}  // namespace skerry::testing
