#include "files/convert/convert.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/math.h"
#include "base/thread_pool.h"
#include "files/convert/importance.h"
#include "files/convert/quantise.h"
#include "files/file_checks.h"
#include "files/gguf/encoding.h"
#include "files/gguf/reader.h"
#include "files/gguf/writer.h"
#include "files/output_file.h"
#include "files/shards.h"

namespace skerry {
namespace {

constexpr int64_t kTaskWeights = 1 << 15;  // as floats, they stay in a core's cache
constexpr int64_t kThreadTasks = 16;       // between writes, whose bytes are then still in a cache

class TensorWriter {
 public:
  TensorWriter(const ModelFile& model, OutputFile& file, int threads, std::function<void()> wrote)
      : model_(model),
        file_(file),
        pool_(threads),
        importance_(model, pool_),
        widened_(pool_.size()),
        wrote_(std::move(wrote)) {}

  void write(const FileTensor& tensor, Type type) {
    const HostTensor source = tensor.read();
    const int64_t columns = source.shape[-1], rows = source.shape.rows();
    const bool is_searched = type != source.type && info(type).block_weights > 1;
    const std::vector<float> importance = is_searched ? importance_.of_columns(tensor) : std::vector<float>();
    const size_t row_bytes = byte_size(source.type, columns);
    const int64_t rows_per_write = divide_up(kTaskWeights, columns) * kThreadTasks * pool_.size();
    for (int64_t first = 0; first < rows; first += rows_per_write) {
      HostTensor part = source;
      part.shape = {std::min(rows_per_write, rows - first), columns};
      part.bytes = source.bytes.subspan(first * row_bytes, part.shape[0] * row_bytes);
      const auto name_tensor = model_.path.string() + ": tensor " + in_quotes(tensor.name);
      file_.write(type == source.type ? part.bytes
                                      : naming_file(name_tensor, [&] { return converted(part, type, importance); }));
      if (source.mapped) release_pages(part.bytes);
      wrote_();
    }
  }

 private:
  std::span<const std::byte> converted(const HostTensor& part, Type type, std::span<const float> importance) {
    const int64_t columns = part.shape[1], count = part.shape.elements();
    const int64_t per_task = round_up(kTaskWeights, columns);
    converted_.resize(std::max(converted_.size(), byte_size(type, count)));
    pool_.for_each(divide_up(count, per_task), [&](int64_t task, int thread) {
      const int64_t start = task * per_task;
      std::vector<float>& values = widened_[thread];
      values.resize(std::min(per_task, count - start));
      unpack(part.type, &part.bytes[byte_size(part.type, start)], values);
      quantise(type, values, importance, &converted_[byte_size(type, start)]);
    });
    return {converted_.data(), byte_size(type, count)};
  }

  const ModelFile& model_;
  OutputFile& file_;
  ThreadPool pool_;
  Importance importance_;
  std::vector<std::vector<float>> widened_;  // one for each thread
  std::vector<std::byte> converted_;
  std::function<void()> wrote_;
};

void require_separate(const std::filesystem::path& source, const std::filesystem::path& output) {
  const std::string name = output.filename().string();
  require(!gguf::ShardName::parse(name) && !name.ends_with(".safetensors"),
          "{}: the output is one whole GGUF file, and this name says otherwise", output.string());
  require(!std::filesystem::exists(output) || !std::filesystem::equivalent(source, output),
          "{}: the output would replace the source", output.string());
}

void pad(OutputFile& file) {
  file.write(std::string(round_up(file.size(), gguf::kDefaultAlignment) - file.size(), '\0'));
}

void write(const Conversion& conversion, OutputFile& file, int threads, const Progress& progress) {
  const ModelFile& source = conversion.source;
  const Mix& mix = conversion.mix;
  const std::filesystem::path& output = conversion.output;
  ModelFile target{output, source.metadata};
  Metadata& metadata = target.metadata;
  metadata.erase("general.alignment");
  metadata.set("general.file_type", mix.file_type);
  metadata.set("general.quantization_version", uint32_t{2});

  const std::vector<JoinedTensor> joined = naming_file(source.path, [&] { return join_shards(source.tensors); });
  std::vector<FileTensor>& targets = target.tensors;
  for (const JoinedTensor& tensor : joined) targets.push_back(tensor.whole);
  naming_file(source.path, [&] { require_unique_names(targets); });
  const std::vector<Type> types = naming_file(source.path, [&] { return choose_types(mix, target); });
  int64_t total = 0, requantised = 0;
  for (size_t i = 0; i < targets.size(); ++i) {
    const Type from = std::exchange(targets[i].type, types[i]);
    requantised += from != types[i] && info(from).block_weights > 1 && info(types[i]).block_weights > 1;
    total = round_up(total, gguf::kDefaultAlignment) + byte_size(types[i], targets[i].shape.elements());
  }
  if (requantised > 0) {
    log(LogLevel::warn, "{} tensors are quantised a second time; an unquantised source gives a better file",
        requantised);
  }

  file.write(gguf::encode_header(metadata, targets));
  pad(file);
  total += file.size();
  TensorWriter writer(source, file, threads, [&] {
    if (progress) progress(output.filename().string(), file.size(), total);
  });
  for (size_t i = 0; i < targets.size(); ++i) {
    for (const FileTensor& part : joined[i].parts) writer.write(part, types[i]);
    pad(file);
  }
}

}  // namespace

void convert(const std::vector<Conversion>& conversions, int threads, const Progress& progress) {
  std::list<OutputFile> files;  // opened first, to find a bad path before the work is done
  for (const Conversion& conversion : conversions) {
    require_separate(conversion.source.path, conversion.output);
    files.emplace_back(conversion.output);
  }
  for (auto file = files.begin(); const Conversion& conversion : conversions) {
    write(conversion, *file++, threads, progress);
  }
  OutputFile::commit(files);
}

}  // namespace skerry
