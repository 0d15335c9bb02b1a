#include "files/audio.h"

#include <gmock/gmock.h>
#include <sndfile.h>
#include <unistd.h>

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/mapped_file.h"

namespace skerry {
namespace {

constexpr int kRate = 16000;

double tone(double hertz, double seconds) { return std::sin(2 * std::numbers::pi * hertz * seconds); }

// A second of it. The channels' mean is 0.4 of a 440 Hz tone, and where the rate allows, one too high for kRate.
std::vector<std::byte> sound_file(int format, int rate, int channels) {
  std::vector<float> frames;
  for (int i = 0; i < rate; ++i) {
    const double time = static_cast<double>(i) / rate, high = rate > 24000 ? 0.1 * tone(11000, time) : 0;
    for (int channel = 0; channel < channels; ++channel) {
      frames.push_back(0.8 * (channel + 1) / (channels + 1) * tone(440, time) + high);
    }
  }
  const std::string path = ::testing::TempDir() + "skerry sound " + std::to_string(getpid());
  SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
  SNDFILE* sound = sf_open(path.c_str(), SFM_WRITE, &info);
  EXPECT_EQ(sf_writef_float(sound, frames.data(), rate), rate) << sf_strerror(sound);
  sf_close(sound);
  const MappedFile file(path);
  std::filesystem::remove(path);
  return {file.bytes().begin(), file.bytes().end()};
}

auto fails_with(const char* part) { return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(part)); }

TEST(Audio, EveryFormatRateAndChannelCountGivesTheSameTone) {
  struct Case {
    int format, rate, channels;
    double bound;
  };
  constexpr double kLossless = 1e-4, kLossy = 2e-2;
  for (const auto& [format, rate, channels, bound] : {
           Case{SF_FORMAT_WAV | SF_FORMAT_PCM_16, kRate, 1, kLossless},
           Case{SF_FORMAT_WAV | SF_FORMAT_FLOAT, 8000, 2, kLossless},
           Case{SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, 96000, 6, kLossless},
           Case{SF_FORMAT_FLAC | SF_FORMAT_PCM_16, 44100, 2, kLossless},
           Case{SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III, 44100, 2, kLossy},
           Case{SF_FORMAT_OGG | SF_FORMAT_VORBIS, 22050, 3, kLossy},
           Case{SF_FORMAT_OGG | SF_FORMAT_OPUS, 48000, 1, kLossy},
       }) {
    const std::vector<float> samples = decode_audio(sound_file(format, rate, channels), kRate);
    ASSERT_EQ(samples.size(), kRate) << std::hex << format;
    constexpr int kEdge = 1000;  // filters ring where the sound starts and ends
    double squares = 0;
    for (int i = kEdge; i < kRate - kEdge; ++i) squares += std::pow(samples[i] - 0.4 * tone(440, 1.0 * i / kRate), 2);
    EXPECT_LT(std::sqrt(squares / (kRate - 2 * kEdge)), bound) << std::hex << format;
  }
}

TEST(Audio, BadFilesAreRefused) {
  const std::vector<std::byte> flac = sound_file(SF_FORMAT_FLAC | SF_FORMAT_PCM_16, kRate, 1);
  EXPECT_THAT([&] { decode_audio({}, kRate); }, fails_with("cannot be read"));
  EXPECT_THAT([&] { decode_audio(std::as_bytes(std::span("a text, and no sound")), kRate); },
              fails_with("cannot be read"));
  EXPECT_THAT([&] { decode_audio(std::span(flac).first(flac.size() / 2), kRate); }, fails_with("damaged"));
  EXPECT_THAT([&] { decode_audio(flac, kRate, 0); }, fails_with("longer than the limit"));
  EXPECT_THAT([&] { decode_audio(sound_file(SF_FORMAT_WAV | SF_FORMAT_PCM_16, 10, 1), kRate); },
              fails_with("its rate"));
}

}  // namespace
}  // namespace skerry
