#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace skerry {

inline constexpr int kMaxAudioSeconds = 3600;

// The sound in a WAV, FLAC, MP3 or Ogg file, as the mean of its channels at `rate` samples a second. A file that is
// damaged, or longer than `max_seconds`, is an Error.
std::vector<float> decode_audio(std::span<const std::byte> file, int rate, int max_seconds = kMaxAudioSeconds);

}  // namespace skerry
