// Sums the paths of a frame's unextended hypotheses on the CPU.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "ctc_beam/frame_cpu.h"
#include "ctc_beam/slots_cpu.h"
#include "ctc_beam/step.h"

namespace miops::ctc_beam {

template <class Real>
class UnextendedBeam {
 public:
  UnextendedBeam(int classes, int most_extensions)
      : token_of_class_(classes, kNoToken), merged_cuts_(most_extensions) {}

  // Only a hypothesis whose last label is a token has more paths than the blank's.
  void Sum(Slots beam, const Frame<Real>& frame) {
    const int count = Gather(beam, frame);
    double totals[kMaxBeam], in_labels[kMaxBeam];
    for (int i = 0; i < InWholeVectors(count); ++i) {
      const auto sum = Unextended::Of<Real>(by_blank_[i], by_repeat_[i], from_parent_[i]);
      totals[i] = sum.total;
      in_labels[i] = sum.in_label;
    }
    for (int i = 0; i < count; ++i) sums_[repeats_[i].slot] = {totals[i], in_labels[i]};
  }

  const Unextended& operator[](int slot) const { return sums_[slot]; }

  // By slot, a bit for each choice of cuts with which that token leads to a prefix of the beam.
  const uint16_t* MergedCuts(int token) const { return &merged_cuts_[token * size_]; }

 private:
  static constexpr int kNoToken = -1;
  static constexpr uint64_t kNoKey = ~uint64_t{0};

  // Lists those hypotheses with their three kinds of path, and returns how many they are.
  int Gather(Slots beam, const Frame<Real>& frame) {
    const int size = size_ = beam.size(), classes = token_of_class_.size();
    const int tokens = frame.tokens.size();
    int16_t* const token_of_class = token_of_class_.data();
    for (int token = 0; token < tokens; ++token) token_of_class[frame.tokens[token].label] = token;
    std::fill_n(merged_cuts_.begin(), tokens * size, 0);
    std::fill_n(keys_ + InWholeVectors(size) - kCpuLanes, kCpuLanes, kNoKey);

    int repeat_count = 0;
    for (int slot = 0; slot < size; ++slot) {
      const Slot& self = *beam[slot];
      keys_[slot] = self.key;
      sums_[slot] = {.total = self.total + frame.blank_score, .in_label = kImpossible};
      const bool is_class = 0 <= self.last && self.last < classes;
      const int token = is_class ? token_of_class[self.last] : kNoToken;
      repeats_[repeat_count] = {token, slot};
      repeat_count += token != kNoToken;
    }
    for (int i = 0; i < repeat_count; ++i) {
      const auto [token, slot] = repeats_[i];
      const Slot& self = *beam[slot];
      const double score = frame.tokens[token].score;
      by_blank_[i] = sums_[slot].total;
      by_repeat_[i] = self.in_label + score;
      from_parent_[i] = kImpossible;
      const int parent = SlotOf(self.parent_key);
      if (parent < 0) continue;
      from_parent_[i] = ExtendedPaths(*beam[parent], self.last, score);
      merged_cuts_[token * size + parent] |= 1 << (self.last_cuts & LowBits(kMaxCuts));
    }
    for (const auto& token : frame.tokens) token_of_class[token.label] = kNoToken;
    return repeat_count;
  }

  // Work on a few spare slots costs less than a loop's scalar tail.
  static int InWholeVectors(int size) { return CeilDiv(size, kCpuLanes) * kCpuLanes; }

  // Returns -1 if there is none. With no early exit, the loop vectorises.
  int SlotOf(uint64_t key) const {
    const int64_t count = InWholeVectors(size_);
    int64_t found = 0;
    for (int64_t slot = 0; slot < count; ++slot) found += keys_[slot] == key ? slot + 1 : 0;
    return Min<int64_t>(found, size_) - 1;
  }

  int size_ = 0;
  std::vector<int16_t> token_of_class_;
  std::vector<uint16_t> merged_cuts_;  // [token, slot]
  uint64_t keys_[kMaxBeam];
  struct {
    int token, slot;
  } repeats_[kMaxBeam];
  double by_blank_[kMaxBeam] = {}, by_repeat_[kMaxBeam] = {}, from_parent_[kMaxBeam] = {};
  Unextended sums_[kMaxBeam];
};

}  // namespace miops::ctc_beam
