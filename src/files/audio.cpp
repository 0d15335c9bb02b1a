#include "files/audio.h"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <mutex>
#include <numeric>

#include "base/bytes.h"
#include "base/error.h"

namespace skerry {
namespace {

constexpr int kLowestRate = 1000, kHighestRate = 768000;
constexpr sf_count_t kBlockFrames = 4096;

struct Source {
  std::span<const std::byte> bytes;
  sf_count_t at = 0;

  static Source& of(void* self) { return *static_cast<Source*>(self); }
  static sf_count_t size(void* self) { return std::ssize(of(self).bytes); }
  static sf_count_t tell(void* self) { return of(self).at; }
  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(self) : size(self);
    return of(self).at = origin + std::clamp(offset, -origin, size(self) - origin);
  }
  static sf_count_t read(void* out, sf_count_t wanted, void* self) {
    const auto part = of(self).bytes.subspan(tell(self), std::clamp<sf_count_t>(wanted, 0, size(self) - tell(self)));
    copy_bytes(part, out);
    of(self).at += std::ssize(part);
    return std::ssize(part);
  }
};

using Sound = std::unique_ptr<SNDFILE, decltype(&sf_close)>;

Sound open_sound(Source& source, SF_INFO& format) {
  static std::mutex mutex;  // the library keeps the reason for a failure in a global
  const std::lock_guard lock(mutex);
  SF_VIRTUAL_IO access{Source::size, Source::seek, Source::read, nullptr, Source::tell};
  Sound sound(sf_open_virtual(&access, SFM_READ, &format, &source), sf_close);
  require(sound != nullptr, "it cannot be read as WAV, FLAC, MP3 or Ogg: {}", sf_strerror(nullptr));
  require(format.samplerate >= kLowestRate && format.samplerate <= kHighestRate,
          "its rate should be from {} to {} samples a second, but is {}", kLowestRate, kHighestRate, format.samplerate);
  return sound;
}

class Resampler {
 public:
  Resampler(int from, int to)
      : soxr_(soxr_create(from, to, 1, nullptr, nullptr, nullptr, nullptr), soxr_delete), idle_(from == to) {
    require(soxr_ != nullptr, "cannot resample from {} to {} samples a second", from, to);
  }

  // An empty block is the end, and brings out what the filter still holds.
  void append(std::span<const float> block, std::vector<float>& out) {
    if (idle_) return static_cast<void>(out.insert(out.end(), block.begin(), block.end()));
    const bool ends = block.empty();
    for (size_t taken = 0, given = 1; ends ? given > 0 : !block.empty(); block = block.subspan(taken)) {
      const size_t start = out.size();
      out.resize(start + kBlockFrames);
      const soxr_error_t fault = soxr_process(soxr_.get(), ends ? nullptr : block.data(), block.size(), &taken,
                                              &out[start], kBlockFrames, &given);
      if (fault != nullptr) fail("cannot resample: {}", fault);
      out.resize(start + given);
    }
  }

 private:
  std::unique_ptr<soxr, decltype(&soxr_delete)> soxr_;
  bool idle_;
};

}  // namespace

std::vector<float> decode_audio(std::span<const std::byte> file, int rate, int max_seconds) {
  Source source{file};
  SF_INFO format{};
  const Sound sound = open_sound(source, format);
  Resampler resampler(format.samplerate, rate);
  std::vector<float> frames(kBlockFrames * format.channels), mono, samples;
  int64_t total = 0;
  do {
    mono.resize(sf_readf_float(sound.get(), frames.data(), kBlockFrames));
    require(sf_error(sound.get()) == SF_ERR_NO_ERROR, "the sound is damaged: {}", sf_strerror(sound.get()));
    total += std::ssize(mono);
    require(total <= int64_t{max_seconds} * format.samplerate, "the sound is longer than the limit of {} seconds",
            max_seconds);
    auto frame = frames.begin();
    for (float& sample : mono) {
      sample = std::accumulate(frame, frame + format.channels, 0.0f) / format.channels;
      require(std::isfinite(sample), "the sound has a sample that is not a number");
      frame += format.channels;
    }
    resampler.append(mono, samples);
  } while (!mono.empty());
  return samples;
}

}  // namespace skerry
