// encode_audio MODEL SOUND FOLDER DEVICE [OP]: writes the mel features and the encoder's rows as f32 files, and prints
// the number of splits. With OP, the device lacks that op. The CPU is there to take whatever it refuses.
#include <fmt/base.h>

#include <algorithm>
#include <fstream>

#include "backends/devices.h"
#include "base/mapped_file.h"
#include "files/audio.h"
#include "models/audio_model.h"
#include "plan/split_plan.h"

using namespace skerry;

namespace {

class LackingDevice final : public Device {
 public:
  LackingDevice(std::shared_ptr<Device> inner, std::string op) : inner_(std::move(inner)), op_(std::move(op)) {}

  DeviceInfo info() const override { return {"lacking"}; }
  Fusions fusions() const override { return inner_->fusions(); }
  std::string refusal(const Step& step) const override { return label(step) == op_ ? "it has no kernel" : ""; }
  std::shared_ptr<Buffer> load(const Variable& variable) override { return inner_->load(variable); }
  std::unique_ptr<Program> compile(const Schedule& schedule) override {
    for (const Step& step : schedule.steps) require(refusal(step).empty(), "it was given {}", op_);
    return inner_->compile(schedule);
  }

 private:
  std::shared_ptr<Device> inner_;
  std::string op_;
};

void write(const std::filesystem::path& path, std::span<const float> values) {
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 5 || argc == 6, "usage: encode_audio MODEL SOUND FOLDER DEVICE [OP]");
  const std::unique_ptr<AudioModel> model = read_audio_model(open_model_file(argv[1]));
  const std::vector<float> samples = decode_audio(MappedFile(argv[2]).bytes(), model->spec().rate);
  Devices devices{open_device(argv[4], {.threads = 1}), open_device("cpu", {.threads = 1})};
  if (argc == 6) devices[0] = std::make_shared<LackingDevice>(devices[0], argv[5]);

  Graph graph;
  const Tensor input = graph.input(Type::F32, {std::ssize(samples)});
  const AudioModel::Encoded encoded = model->encode(input);
  const Tensor features = graph.output(encoded.features), rows = graph.output(encoded.rows);
  SplitPlan plan(graph, devices);
  std::ranges::copy(samples, plan.input<float>(input).begin());
  plan.run();
  write(std::filesystem::path(argv[3]) / "features.f32", plan.output<float>(features));
  write(std::filesystem::path(argv[3]) / "rows.f32", plan.output<float>(rows));
  fmt::println("{}", plan.splits().size());
} catch (const std::exception& error) {
  fmt::println(stderr, "{}", error.what());
  return 1;
}
