// A slot is one choice of one token. The slots are sorted by expert, and their records lie in that order, so that each
// expert is an ordinary matmul over a run of them. With shares, the results are mixed in a third stage.
#include <numeric>
#include <utility>

#include "backends/cpu/products.h"

namespace skerry::cpu {
namespace {

// A run of the shared memory.
template <class T>
struct SharedArray {
  SharedArray(size_t& end, int64_t count)
      : offset(std::exchange(end, end + round_up(count * sizeof(T), kTensorAlignment))) {}

  T* in(const Frame& frame) const { return reinterpret_cast<T*>(frame.shared + offset); }

  size_t offset;
};

class Experts {
 public:
  Experts(const ExpertsStep& step, const Machine& machine)
      : step_(step),
        experts_(step.parts[0].weights.shape[0]),
        rows_(step.parts[0].weights.shape[1]),
        columns_(step.x.shape[-1]),
        slots_(step.choices.shape.elements()),
        band_rows_(machine.kernels.band_rows()),
        bands_(divide_up(rows_, band_rows_)),
        encoding_(machine.kernels, step.parts[0].weights.type, slots_, experts_, columns_, 0),
        shared_bytes_(encoding_.end()),
        starts_(shared_bytes_, experts_ + 1),
        place_of_(shared_bytes_, slots_),
        slot_at_(shared_bytes_, slots_),
        tasks_(shared_bytes_, (std::min(experts_, slots_) + slots_ / kProductTokens) * bands_),
        unmixed_(shared_bytes_, step.shares ? slots_ * rows_ : 0) {}

  size_t shared_bytes() const { return shared_bytes_; }
  size_t thread_bytes() const { return encoding_.thread_bytes(); }

  void operator()(const Frame& frame) const {
    sort_slots(frame);
    frame.for_ranges(step_.x.shape.rows(), columns_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin; row < end; ++row) encode(frame, row, thread);
    });
    frame.for_each(plan_tasks(frame), [&](int64_t index, int thread) {
      tasks_.in(frame)[index].for_pieces(band_rows_, [&](const ProductTask& piece) { run(frame, piece, thread); });
    });
    if (!step_.shares) return;
    // The results lie in other cores' caches, so even one token's are worth sharing out.
    constexpr int64_t kCost = 4;
    frame.for_ranges(step_.out.shape.elements(), kCost * step_.choices.shape[1], [&](int64_t begin, int64_t end, int) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, rows_ - begin % rows_);
        mix(frame, begin / rows_, begin % rows_, count);
      }
    });
  }

 private:
  float* results(const Frame& frame) const { return step_.shares ? unmixed_.in(frame) : frame.at(step_.out); }

  // A counting sort. A slot that chose no expert gets place -1.
  void sort_slots(const Frame& frame) const {
    const int32_t* choices = frame.at<int32_t>(step_.choices);
    const auto chose = [&](int64_t slot) { return choices[slot] >= 0 && choices[slot] < experts_; };
    int32_t* starts = starts_.in(frame);
    std::fill_n(starts, experts_ + 1, 0);
    for (int64_t slot = 0; slot < slots_; ++slot) {
      if (chose(slot)) ++starts[choices[slot]];
    }
    std::partial_sum(starts, starts + experts_ + 1, starts);
    for (int64_t slot = slots_ - 1; slot >= 0; --slot) {
      const int32_t place = place_of_.in(frame)[slot] = chose(slot) ? --starts[choices[slot]] : -1;
      if (place >= 0) slot_at_.in(frame)[place] = static_cast<int32_t>(slot);
    }
  }

  // A row of x is encoded once, however many slots read it. Those without a place get zeros, unless they are mixed.
  void encode(const Frame& frame, int64_t row, int thread) const {
    const int64_t readers = slots_ / step_.x.shape.rows();
    int32_t first = -1;
    for (int64_t slot = row * readers; slot < (row + 1) * readers; ++slot) {
      if (const int32_t place = place_of_.in(frame)[slot]; place < 0) {
        if (!step_.shares) std::fill_n(results(frame) + slot * rows_, rows_, 0.0f);
      } else if (first < 0) {
        encoding_.encode(frame, normalised_row(frame, step_.x, step_.norm, row, thread), first = place);
      } else {
        encoding_.copy(frame, first, place);
      }
    }
  }

  // Gives their count.
  int64_t plan_tasks(const Frame& frame) const {
    const int32_t* starts = starts_.in(frame);
    const auto blocks = [&](int64_t expert) { return divide_up(starts[expert + 1] - starts[expert], kProductTokens); };
    TaskCutter cutter{frame.pool.size(), band_rows_ * columns_, 0};
    for (int64_t expert = 0; expert < experts_; ++expert) cutter.bands_left += blocks(expert) * bands_;
    int64_t count = 0;
    for (int64_t expert = 0; expert < experts_; ++expert) {
      for (int32_t place = starts[expert], left = blocks(expert); left > 0; --left) {
        const int tokens = divide_up(starts[expert + 1] - place, left);
        cutter.cut({expert, 0, bands_, place, tokens},
                   [&](const ProductTask& task) { tasks_.in(frame)[count++] = task; });
        place += tokens;
      }
    }
    return count;
  }

  void run(const Frame& frame, const ProductTask& piece, int thread) const {
    float* sums = frame.thread_memory(thread);
    const auto multiply = [&](const ExpertsStep::Part& part, float* into) {
      encoding_.multiply(frame, part.weights, part.bias, piece.matrix, piece, thread, into);
    };
    multiply(step_.parts[0], sums);
    if (step_.gate) {
      const int64_t count = piece.bands * piece.tokens * band_rows_;
      multiply(step_.parts[1], sums + count);
      frame.kernels.map(*step_.gate, std::array<const float*, 2>{sums, sums + count}.data(), count, sums);
    }
    for (int token = 0; token < piece.tokens; ++token) {
      float* out = results(frame) + slot_at_.in(frame)[piece.first_token + token] * rows_;
      for (int64_t band = 0; band < piece.bands; ++band) {
        const int64_t row = (piece.first_band + band) * band_rows_;
        std::copy_n(sums + (band * piece.tokens + token) * band_rows_, std::min(band_rows_, rows_ - row), out + row);
      }
    }
  }

  // Each run of slots that have results is added to those before it.
  void mix(const Frame& frame, int64_t token, int64_t row, int64_t count) const {
    const int64_t used = step_.choices.shape[1], at = token * rows_ + row, end = (token + 1) * used;
    const int32_t* places = place_of_.in(frame);
    const float* before = step_.residual ? frame.at(step_.residual) + at : nullptr;
    float* out = frame.at(step_.out) + at;
    int64_t slot = token * used;
    do {
      while (slot < end && places[slot] < 0) ++slot;
      const int64_t first = slot;
      while (slot < end && places[slot] >= 0) ++slot;
      frame.kernels.mix(results(frame) + first * rows_ + row, rows_,
                        {frame.at(step_.shares) + first, frame.at(step_.shares) + slot}, before, count, out);
      before = out;
    } while (slot < end);
  }

  ExpertsStep step_;
  int64_t experts_, rows_, columns_, slots_, band_rows_, bands_;
  Encoding encoding_;
  size_t shared_bytes_;
  SharedArray<int32_t> starts_;  // each expert's first place, and the end of the last
  SharedArray<int32_t> place_of_, slot_at_;
  SharedArray<ProductTask> tasks_;
  SharedArray<float> unmixed_;  // [slots, rows]
};

}  // namespace

Launch make_launch(const ExpertsStep& step, const Machine& machine) {
  const Experts experts(step, machine);
  return {experts, experts.shared_bytes(), experts.thread_bytes()};
}

Launch make_launch(const RouteStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const int64_t experts = step.logits.shape[1], used = step.choices.shape[1];
    frame.for_ranges(step.logits.shape[0], experts * used, [&](int64_t begin, int64_t end, int) {
      for (int64_t token = begin; token < end; ++token) {
        const float* logits = frame.at(step.logits) + token * experts;
        int32_t* choices = frame.at<int32_t>(step.choices) + token * used;
        float* shares = frame.at(step.shares) + token * used;
        uint32_t keys[RouteStep::kMaxExperts];
        frame.kernels.sort_keys(reinterpret_cast<const uint32_t*>(logits), experts, false, true, keys);
        int32_t order[RouteStep::kMaxExperts];
        std::iota(order, order + experts, 0);
        std::partial_sort_copy(order, order + experts, choices, choices + used,
                               [&](int32_t a, int32_t b) { return std::pair(keys[a], a) < std::pair(keys[b], b); });
        for (int64_t i = 0; i < used; ++i) shares[i] = logits[choices[i]];
        frame.kernels.map_row(portable::Softmax{}, &shares, used, shares);
        for (int64_t i = 0; step.scales && i < used; ++i) shares[i] *= frame.at(step.scales)[choices[i]];
      }
    });
  }};
}

}  // namespace skerry::cpu
