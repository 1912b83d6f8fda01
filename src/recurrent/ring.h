// How the blocks of a team pass a row's values to each other, with no fence and no counter.
//
// Each row and direction has a ring of two slots in global memory, and message n goes into slot
// n % 2. Every word is a float32 whose last bit is a tag, which flips each time that its slot is
// used. A reader polls its words until all have the tag of the message that it wants.
//
// Two slots are enough. A block sends message n + 2 only when it has n + 1 from the whole team,
// and each block sends n + 1 only when it has read all of n.
//
// A thread that has polled for too long gives up, and from then on reads NaN without waiting. The
// NaN reaches all that its block then sends for the row. So a block that runs ahead in this way
// can overwrite a message only with NaN, and never with a wrong number.
#pragma once

#include "platform/hints.h"
#include "platform/math.h"
#include "platform/relaxed.h"

namespace miops::recurrent {

constexpr int kRingSlots = 2;

// The ring starts as zeros, so the first tag is 1.
MIOPS_DEVICE uint32_t TagOf(unsigned message) { return ~(message / kRingSlots) & 1; }
MIOPS_DEVICE int SlotOf(unsigned message) { return message % kRingSlots; }

template <int kCount>
MIOPS_DEVICE void Send(uint32_t* to, int message, const float (&values)[kCount],
                       bool is_wanted = true) {
  uint32_t words[kCount];
  MIOPS_UNROLL
  for (int i = 0; i < kCount; ++i) words[i] = (BitCast<uint32_t>(values[i]) & ~1u) | TagOf(message);
  StoreRelaxedIf<kCount>(is_wanted, to, words);
}

class Receiver {
 public:
  // Waits for `count` runs of kRun words that lie kStride apart. Any other values are 0.
  template <int kRun, int kStride, int kValues>
  MIOPS_DEVICE void Receive(const uint32_t* from, int count, int message,
                            float (&values)[kValues]) {
    const uint32_t tag = TagOf(message);
    uint32_t words[kValues];
    MIOPS_UNROLL
    for (uint32_t& word : words) word = tag;
    MIOPS_NO_UNROLL
    for (int polls = 0; !has_given_up_; ++polls) {
      // Otherwise AMD's compiler keeps every run's address and condition in registers.
      int first = 0;
      ComputeNow(first);
      ComputeNow(count);
      MIOPS_UNROLL
      for (int i = 0; i < kValues / kRun; ++i) {
        if (i < count) LoadRelaxed<kRun>(from + first + i * kStride, words + i * kRun);
      }
      uint32_t in_any = 0, in_all = 1;
      if (tag == 1) {
        MIOPS_UNROLL
        for (const uint32_t word : words) in_all &= word;
      } else {
        MIOPS_UNROLL
        for (const uint32_t word : words) in_any |= word;
      }
      if (in_all & ~in_any & 1) break;
      has_given_up_ = polls == kMostPolls;
      Pause();
    }
    MIOPS_UNROLL
    for (int i = 0; i < kValues; ++i) values[i] = BitCast<float>(words[i] & ~1u);
    // These bits are NaN as a float32, and as two bfloat16s.
    MIOPS_UNROLL
    for (int i = 0; i < kRun; ++i) values[i] = has_given_up_ ? BitCast<float>(~0u) : values[i];
  }

  MIOPS_DEVICE bool HasGivenUp() const { return has_given_up_; }

 private:
  bool has_given_up_ = false;
};

}  // namespace miops::recurrent
