// The staying of a frame's hypotheses on the CPU.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ctc_beam/frame_cpu.h"
#include "ctc_beam/prospects_cpu.h"
#include "ctc_beam/step.h"

namespace miops::ctc_beam {

// A hypothesis of a CPU's beam, with the Scorer's answers that change only when it grows.
struct Held : Hypothesis {
  double language_total;
  uint64_t closed_key;
  Prospects prospects;
};

using Places = std::span<Held* const>;

template <class Real>
class Stays {
 public:
  Stays(int classes, int most_candidates) : move_of_class_(classes), is_taken_(most_candidates) {}

  // Finds the paths that each stay is the sum of.
  void Gather(Places beam, const Frame<Real>& frame) {
    const int size = size_ = beam.size(), classes = move_of_class_.size();
    uint16_t* const move_of_class = move_of_class_.data();
    for (int move = 1; move < frame.Moves(); ++move)
      move_of_class[frame.TokenOf(move).label] = move;
    std::fill_n(is_taken_.begin(), frame.Moves() * size, false);
    std::fill_n(keys_ + InWholeVectors(size) - kCpuLanes, kCpuLanes, kNoKey);

    // Only a hypothesis whose last label is a token has more paths than the blank's.
    struct Repeat {
      int move, place;
    } repeats[kMaxBeam];
    int repeat_count = 0;
    for (int place = 0; place < size; ++place) {
      const Held& self = *beam[place];
      keys_[place] = self.key;
      by_blank_[place] = self.total + frame.blank_score;
      by_repeat_[place] = from_parent_[place] = kImpossible;
      const int move = 0 <= self.last && self.last < classes ? move_of_class[self.last] : 0;
      repeats[repeat_count] = {move, place};
      repeat_count += move > 0;
    }
    for (const auto [move, place] : std::span(repeats, repeat_count)) {
      const Held& self = *beam[place];
      const double score = frame.TokenOf(move).score;
      by_repeat_[place] = self.in_label + score;
      const int parent = PlaceOf(self.parent_key);
      if (parent < 0) continue;
      from_parent_[place] = Growing(*beam[parent], self.last, score);
      is_taken_[move * size + parent] = true;
    }
    for (const auto& token : frame.tokens) move_of_class[token.label] = 0;
  }

  // By place, whether growing by that move leads to a hypothesis of the beam.
  const uint8_t* AreTaken(int move) const { return &is_taken_[move * size_]; }

  void Sum() {
    const int count = InWholeVectors(size_);
    for (int place = 0; place < count; ++place) {
      // Storing field by field lets the loop vectorise.
      const Stay stay = Stay::Of<Real>(by_blank_[place], by_repeat_[place], from_parent_[place]);
      stays_[place].total = stay.total;
      stays_[place].in_label = stay.in_label;
    }
  }

  // After Sum.
  const Stay& operator[](int place) const { return stays_[place]; }

 private:
  static constexpr uint64_t kNoKey = ~uint64_t{0};

  // Work on a few spare places costs less than a loop's scalar tail.
  static int InWholeVectors(int size) { return CeilDiv(size, kCpuLanes) * kCpuLanes; }

  // Returns -1 if there is none. With no early exit, the loop vectorises.
  int PlaceOf(uint64_t key) const {
    const int64_t count = InWholeVectors(size_);
    int64_t found = 0;
    for (int64_t place = 0; place < count; ++place) found += keys_[place] == key ? place + 1 : 0;
    return Min<int64_t>(found, size_) - 1;
  }

  int size_ = 0;
  std::vector<uint16_t> move_of_class_;  // 0 unless it is a token.
  std::vector<uint8_t> is_taken_;        // [move, place]
  uint64_t keys_[kMaxBeam];
  double by_blank_[kMaxBeam] = {}, by_repeat_[kMaxBeam] = {}, from_parent_[kMaxBeam] = {};
  Stay stays_[kMaxBeam];
};

}  // namespace miops::ctc_beam
