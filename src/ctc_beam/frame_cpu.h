// Finds a frame's tokens on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "ctc_beam/beam.h"
#include "sequence/softmax_cpu.h"

namespace miops::ctc_beam {

template <class Real>
struct Frame {
  bool is_valid;  // False if it has NaN or +inf.
  double blank_score;
  std::span<const sequence::ScoredClass<Real>> tokens;  // Best first.
};

template <class T>
class FrameReader {
  using Real = RealOf<T>;
  using Token = sequence::ScoredClass<Real>;
  using Label = decltype(Token::label);

 public:
  FrameReader(const Problem& problem, int64_t row)
      : problem_(problem),
        row_(row),
        threshold_(problem.WeightsOf<Real>(row).threshold),
        tokens_(problem.logits.classes) {}

  // Frames must be read in order, from 0. The tokens last until the next call.
  Frame<Real> Read(int frame) {
    const int classes = problem_.logits.classes, blank = problem_.blank;
    const T* logits = problem_.logits.template Frame<T>(row_, frame);
    if (frame == end_known_) FindSoftmaxes(frame);
    const sequence::Softmax<Real> softmax = softmaxes_[frame - first_known_];
    if (softmax.IsNan()) return {};
    const Real threshold = threshold_;
    Token* const tokens = tokens_.data();
    int live = 0;
    // Few classes are live, so a loop that vectorises finds them, 32 at a time.
    for (int first = 0; first < classes; first += 32) {
      uint32_t are_live = 0;
      for (int i = 0; i < Min(classes - first, 32); ++i) {
        are_live |= uint32_t{IsLive(Widen(logits[first + i]), softmax.shift, threshold)} << i;
      }
      for (; are_live != 0; are_live &= are_live - 1) {
        const int label = first + std::countr_zero(are_live);
        tokens[live] = {Widen(logits[label]), label};
        live += label != blank;
      }
    }
    const auto is_better = [](const Token& a, const Token& b) { return a.IsBetterThan(b); };
    int count = Min(live, problem_.most_plain_tokens);
    if (live > count) std::nth_element(tokens, tokens + count, tokens + live, is_better);
    if (live > count && problem_.most_tokens > count) {
      Token* const end = std::remove_if(tokens + count, tokens + live, [&](Token token) {
        return !problem_.IsLiftedByAPhrase(token, softmax.shift);
      });
      Token* const last = Min(end, tokens + problem_.most_tokens);
      std::nth_element(tokens + count, last, end, is_better);
      count = last - tokens;
    }
    SortTokens(count);

    const auto score_of = [&](Real logit) {
      return problem_.apply_softmax ? softmax.LogProbability(logit) : logit;
    };
    for (int i = 0; i < count; ++i) tokens[i].score = score_of(tokens[i].score);
    return {.is_valid = true,
            .blank_score = score_of(Widen(logits[blank])),
            .tokens = {tokens, tokens + count}};
  }

 private:
  static constexpr int kFramesAtOnce = sequence::kFramesAtOnce;

  // For the next few frames, which stay in the cache until they are read.
  void FindSoftmaxes(int first) {
    using Sum = sequence::SumOfExponentials<Real>;
    const sequence::Logits& logits = problem_.logits;
    constexpr int kCachedLogits = 4096;
    const int most = Clamp(kCachedLogits / logits.classes, 1, kFramesAtOnce);
    const int count = Min(most, logits.Length(row_) - first);
    first_known_ = first;
    end_known_ = first + count;
    Sum sums[kFramesAtOnce];
    for (int i = 0; i < count; ++i) {
      sums[i] = Sum::Of(logits.Frame<T>(row_, first + i), logits.classes);
    }
    for (int i = 0; i < count; ++i) softmaxes_[i] = sums[i].Finish();
  }

  // Counting has no branch to mispredict, so it beats a sort at these sizes.
  void SortTokens(int count) {
    for (int i = 0; i < count; ++i) scores_[i] = tokens_[i].score, labels_[i] = tokens_[i].label;
    for (int first = 0; first < count; first += kCpuLanes) {
      Label positions[kCpuLanes] = {};
      for (int other = 0; other < count; ++other) {
#pragma GCC unroll 1
        for (int i = 0; i < kCpuLanes; ++i) {
          const Real score = scores_[first + i];
          const bool wins_tie = (scores_[other] == score) & (labels_[other] < labels_[first + i]);
          positions[i] += (scores_[other] > score) | wins_tie;
        }
      }
      for (int i = 0; i < Min(count - first, kCpuLanes); ++i) {
        tokens_[positions[i]] = {scores_[first + i], labels_[first + i]};
      }
    }
  }

  const Problem& problem_;
  const int64_t row_;
  const Real threshold_;
  std::vector<Token> tokens_;
  Real scores_[kMaxBeam] = {};  // Copies of the tokens, for sorting.
  Label labels_[kMaxBeam] = {};
  sequence::Softmax<Real> softmaxes_[kFramesAtOnce];
  int first_known_ = 0, end_known_ = 0;  // The frames that those are of.
};

}  // namespace miops::ctc_beam
