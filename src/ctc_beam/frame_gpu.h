// A frame as the GPU's search reads it, and the serial numbers of its candidates.
//
// A candidate is a slot and a choice. Choice 0 leaves the hypothesis unextended, and the others
// count the tokens with each way to cut them. A serial number is the choice and then the slot.
#pragma once

#include "ctc_beam/bound.h"
#include "ctc_beam/gpu.h"
#include "platform/hints.h"

namespace miops::ctc_beam {

// What is known of a token before any hypothesis meets it.
struct TokenKind {
  uint8_t is_bounded : 1;   // See bound.h.
  uint8_t closes_word : 1;  // Or may.
  uint8_t cuts : 3;

  static MIOPS_DEVICE TokenKind Of(const Scorer& scorer, int label) {
    const Scorer::TokenShape shape = scorer.ShapeOf(label);
    return {.is_bounded = IsBounded(shape, scorer.tables()),
            .closes_word = shape.starts_word || !shape.is_plain,
            .cuts = static_cast<uint8_t>(Min<int>(scorer.FirstPieceOf(label).cuts, kMaxCuts))};
  }
};

// Frames are copied to shared memory several at a time, so that few wait for global memory.
template <class Real>
struct StagedFrames {
  using Token = sequence::ScoredClass<Real>;
  static constexpr int kRoom = 4224 / sizeof(Token);
  static_assert(kRoom >= 1 + kMaxBeam, "the widest frame fits");

  Token tokens[kRoom];  // As gpu.h has them.
  TokenKind kinds[kRoom];

  // Leaves out what the first kernel did not write. All of the block must call this.
  MIOPS_DEVICE void Load(const Problem& problem, int first_frame, int frames) {
    const int frame_size = 1 + problem.most_tokens;
    const Token* from = SummaryOf<Real>(problem, blockIdx.x, first_frame);
    const Scorer scorer(problem.tables, /*weights=*/{});
    __syncthreads();
    for (int i = threadIdx.x; i < frames * frame_size; i += kSearchThreads) {
      const int nth = i % frame_size;
      if (nth > 0 && nth > from[i - nth].label) continue;
      tokens[i] = from[i];
      if (nth > 0) kinds[i] = TokenKind::Of(scorer, from[i].label);
    }
    __syncthreads();
  }
};

template <class Real>
class Frame {
 public:
  using Token = sequence::ScoredClass<Real>;

  // The frame whose summary is staged at `at`.
  MIOPS_DEVICE Frame(const Problem& problem, const StagedFrames<Real>& staged, int at,
                     int slot_bits)
      : token_count(staged.tokens[at].label),
        blank_score(staged.tokens[at].score),
        problem_(problem),
        staged_(staged),
        first_(at + 1),
        slot_bits_(slot_bits) {}

  const int token_count;  // Or kInvalidFrame.
  const double blank_score;

  MIOPS_DEVICE Token TokenAt(int nth) const { return staged_.tokens[first_ + nth]; }

  // Extensions have the serial numbers between these two.
  MIOPS_DEVICE int FirstExtension() const { return 1 << slot_bits_; }
  MIOPS_DEVICE int EndOfSerials() const {
    return (1 + (token_count << problem_.tables.cuts)) << slot_bits_;
  }

  MIOPS_DEVICE int SlotOf(int serial) const { return serial & LowBits(slot_bits_); }
  MIOPS_DEVICE bool IsExtension(int serial) const { return serial >= FirstExtension(); }

  // These three are for an extension.
  MIOPS_DEVICE Token TokenOf(int serial) const { return TokenAt(NthOf(serial)); }
  MIOPS_DEVICE TokenKind KindOf(int serial) const { return staged_.kinds[first_ + NthOf(serial)]; }
  MIOPS_DEVICE uint32_t CutsOf(int serial) const {
    return (ChoiceOf(serial) - 1) & LowBits(problem_.tables.cuts);
  }

 private:
  MIOPS_DEVICE int ChoiceOf(int serial) const { return serial >> slot_bits_; }
  MIOPS_DEVICE int NthOf(int serial) const {
    return (ChoiceOf(serial) - 1) >> problem_.tables.cuts;
  }

  const Problem& problem_;
  const StagedFrames<Real>& staged_;
  const int first_, slot_bits_;
};

}  // namespace miops::ctc_beam
