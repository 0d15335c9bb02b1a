#include "engine/reservation.h"

#include <algorithm>

#include "base/math.h"

namespace skerry {
namespace {

constexpr size_t kPieceBytes = size_t{256} << 20;

}  // namespace

void Reservation::hold(Device& device, size_t bytes) {
  wanted_ = bytes;
  for (size_t held = pieces_.size() * kPieceBytes; held < bytes; held += kPieceBytes) {
    const auto floats = static_cast<int64_t>(divide_up(std::min(kPieceBytes, bytes - held), sizeof(float)));
    pieces_.push_back(device.load({.name = "the room for the weights", .shape = {floats}}));
  }
}

void Reservation::release(size_t bytes) {
  wanted_ -= std::min(wanted_, bytes);
  pieces_.resize(std::min(pieces_.size(), wanted_ / kPieceBytes));
}

}  // namespace skerry
