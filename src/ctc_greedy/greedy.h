// Greedy CTC decoding, in two stages.
//
// 1. Each real frame gets its winner: its best class, or the lowest of several that tie.
// 2. Each row's winners become labels. A frame starts a label if its winner is not the blank, and
//    differs from the previous frame's. The labels are packed to the left, and -1 fills the rest.
//
// A row with NaN in a real frame, or with a length out of range, has no labels and a count of -1.
#pragma once

#include "sequence/logits.h"

namespace miops::ctc_greedy {

// The winner of a frame that holds a NaN.
constexpr int kNanWinner = -1;

struct Problem {
  int32_t* labels;   // [row, frame]
  int32_t* counts;   // [row]
  int32_t* winners;  // [row, frame], scratch
  int blank;
  sequence::Logits logits;
};

// Each platform implements this.
void Decode(Device device, const Problem& problem);

}  // namespace miops::ctc_greedy
