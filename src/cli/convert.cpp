#include "files/convert/convert.h"

#include <fmt/base.h>

#include <csignal>

#include "cli/command.h"
#include "cli/model_options.h"
#include "cli/table.h"
#include "files/encoders.h"
#include "skerry/progress_bar.h"

namespace skerry::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// These signals would otherwise end the program with the unfinished file still on the disk.
void defer_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, [](int) { interrupted = 1; }) == SIG_IGN) std::signal(number, SIG_IGN);  // as under nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

class Convert : public Command {
 public:
  void declare(Options& options) override {
    std::vector<std::string> names;
    for (const Mix& mix : all_mixes()) names.emplace_back(mix.name);
    options.add("SOURCE", source_, "A safetensors folder, a GGUF file or a hub name").required();
    options.add("-o,--output,--outfile", output_, "The GGUF file to write").required().value_name("FILE");
    options.add("--type,--outtype", type_, "The type of the weights").choices(names);
    options.add("-t,--threads", threads_, "Threads to use; 0 for one on each core").range(0, 1024);
  }

  void run() override {
    ModelFile source = open_model(source_);
    // llama.cpp takes an encoder only from a file of its own. Encoders are small, and suffer more from quantising.
    const std::optional<ModelFile> projector = take_encoders(source);
    std::vector<Conversion> conversions;
    if (projector) {
      const Mix& mix = find_mix(type_ == "f32" || type_ == "bf16" ? type_ : "f16");
      conversions.push_back({*projector, mix, projector_path(output_)});
    }
    conversions.push_back({source, find_mix(type_), output_});
    defer_signals();
    convert(conversions, threads_, [&, bar = progress_bar()](std::string_view label, int64_t done, int64_t total) {
      require(interrupted == 0, "interrupted; {} was not written", output_);
      bar(label, done, total);
    });
    for (const Conversion& done : conversions) {
      fmt::println("{}: {}, {}", done.output.string(), done.mix.name, format_bytes(file_size(done.output)));
    }
  }

 private:
  std::string source_, output_, type_ = "q4_k_m";
  int threads_ = 0;
};

const Registration<Convert> registration(
    {.name = "convert",
     .summary = "Write a model as a GGUF file, quantised or not",
     .example = "skerry convert HuggingFaceTB/SmolLM2-135M-Instruct -o smollm.gguf --type q8_0\n"
                "skerry convert model-f16.gguf -o model-q4_k_m.gguf"});

}  // namespace
}  // namespace skerry::cli
