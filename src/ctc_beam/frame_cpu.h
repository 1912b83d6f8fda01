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

 public:
  FrameReader(const Problem& problem, int64_t row)
      : problem_(problem),
        row_(row),
        threshold_(problem.WeightsOf<Real>(row).threshold),
        tokens_(problem.logits.classes) {}

  // The tokens last until the next call.
  Frame<Real> Read(int frame) {
    const int classes = problem_.logits.classes, blank = problem_.blank;
    const T* logits = problem_.logits.template Frame<T>(row_, frame);
    const auto softmax = sequence::SoftmaxOf(logits, classes);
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
    std::sort(tokens, tokens + count, is_better);

    const auto score_of = [&](Real logit) {
      return problem_.apply_softmax ? softmax.LogProbability(logit) : logit;
    };
    for (int i = 0; i < count; ++i) tokens[i].score = score_of(tokens[i].score);
    return {.is_valid = true,
            .blank_score = score_of(Widen(logits[blank])),
            .tokens = {tokens, tokens + count}};
  }

 private:
  const Problem& problem_;
  const int64_t row_;
  const Real threshold_;
  std::vector<Token> tokens_;
};

}  // namespace miops::ctc_beam
