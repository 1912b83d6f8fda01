// Finds each frame's tokens, with a team for a frame.
//
// Few classes are close to the best, so the team takes them one at a time. Each member holds the
// best that is left in its part of the frame, and only the one whose class was taken looks again.
#include <bit>

#include "ctc_beam/gpu.h"
#include "platform/hints.h"
#include "sequence/rounds.h"
#include "sequence/softmax.h"

namespace miops::ctc_beam {
namespace {

using namespace sequence;

struct Arguments {
  FrameGrid grid;
  int64_t one;  // In fixed point, with room for a sum over all classes.
  Problem problem;
};

// It sums integers, so its bits do not depend on how a chunk's length and alignment share a frame
// out. A stream then equals one call. All of the block must call this.
template <class T, class Real = RealOf<T>>
MIOPS_DEVICE Softmax<Real> ExactlySummedSoftmax(const T* logits, int classes, Team team,
                                                int64_t one) {
  struct Shared {
    PerWave<Real, kBlockThreads> tops;
    PerWave<int64_t, kBlockThreads> sums;
  };
  MIOPS_SHARED(Shared, shared);
  Real top = kLowest<Real>;
  ForOwnClasses(logits, classes, team, [&](auto token) {
    top = token.score == token.score ? Max(top, token.score) : kInfinity<Real>;
  });
  top = TeamReduce(top, team.width, shared.tops, [](Real a, Real b) { return Max(a, b); });

  const bool is_valid = top < kInfinity<Real>;
  const Real scale = static_cast<Real>(one);
  int64_t sum = 0;
  ForOwnClasses(logits, is_valid ? classes : 0, team, [&](auto token) {
    const Real term = Exp2((token.score - top) * static_cast<Real>(kLog2E));
    sum += static_cast<int64_t>(term * scale + Real{0.5});
  });
  sum = TeamReduce(sum, team.width, shared.sums, Sum{});
  const Real beside_best = is_valid ? Max<int64_t>(sum - one, 0) / scale : kNan<Real>;
  return {.shift = top, .log2_sum = Log1p(beside_best) * static_cast<Real>(kLog2E)};
}

template <class T>
__global__ __launch_bounds__(kBlockThreads) void TokenKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  using Token = ScoredClass<Real>;
  struct Shared {
    PerWave<Token, kBlockThreads> best;
    PerWave<int, kBlockThreads> finders;
  };
  MIOPS_SHARED(Shared, shared);
  const Problem& problem = InArgumentMemory(a).problem;
  const int classes = problem.logits.classes;
  const Team team = Team::OfThisThread(a.grid.team_bits);
  const int64_t row = a.grid.Row();
  const int frame = a.grid.Frame();
  const bool is_real = frame < problem.logits.Length(row);
  const T* logits = problem.logits.Frame<T>(row, is_real ? frame : 0);
  Token* summary = SummaryOf<Real>(problem, row, is_real ? frame : 0);

  const Softmax<Real> softmax = ExactlySummedSoftmax(logits, is_real ? classes : 0, team, a.one);
  const auto score_of = [&](Real logit) {
    return problem.apply_softmax ? softmax.LogProbability(logit) : logit;
  };

  const Real threshold = problem.WeightsOf<Real>(row).threshold;
  const Token none{.score = -kInfinity<Real>, .label = -1};
  // Threads that share a shuffle or a barrier must leave the loop together.
  const int lockstep = team.width <= kWave ? kWave : kBlockThreads;
  Token taken{.score = kInfinity<Real>, .label = -1};
  int count = 0;
  const auto improves_on = [&](Token own, Token token) {
    return taken.IsBetterThan(token) && token.label != problem.blank && token.score > own.score;
  };
  // `best_left` gives the best class that this member has not yet given.
  const auto take_tokens = [&](int most, bool must_look, auto best_left) {
    Token own = none;
    for (int pass = 0; pass < most; ++pass) {
      if (must_look) {
        own = best_left();
        if (!IsLive(own.score, softmax.shift, threshold)) own = none;
      }
      taken = TeamReduce(own, team.width, shared.best, Better{});
      const bool found = taken.label >= 0;
      if (TeamReduce(int{found}, lockstep, shared.finders, Sum{}) == 0) break;
      count += found;
      must_look = found && own.label == taken.label;
      if (must_look) summary[count] = {.score = score_of(taken.score), .label = taken.label};
    }
  };

  take_tokens(problem.most_plain_tokens, is_real && !softmax.IsNan(), [&] {
    Token own = none;
    ForOwnClasses(logits, classes, team, [&](Token token) {
      if (improves_on(own, token)) own = token;
    });
    return own;
  });
  const Problem& afresh = ReadAfresh(problem);
  const int most_lifted = afresh.most_tokens - afresh.most_plain_tokens;
  take_tokens(most_lifted, count == afresh.most_plain_tokens, [&] {
    Token own = none;
    MIOPS_NO_UNROLL
    for (int label = team.member; label < classes; label += team.width) {
      const Token token{.score = Widen(logits[label]), .label = label};
      if (improves_on(own, token) && afresh.IsLiftedByAPhrase(token, softmax.shift)) own = token;
    }
    return own;
  });
  if (is_real && team.member == 0) {
    *summary = {.score = score_of(Widen(logits[problem.blank])),
                .label = softmax.IsNan() ? kInvalidFrame : count};
  }
}

}  // namespace

void LaunchTokens(Device device, const Problem& problem) {
  const Logits& logits = problem.logits;
  if (logits.frames == 0) return;
  DispatchFloat(logits.dtype, [&](auto logit) {
    using T = decltype(logit);
    const int team_bits = TeamBitsAcrossChip(logits, UsefulTeamWidth<T>(logits, /*gathers=*/0));
    const FrameGrid grid = FrameGrid::Of(logits.frames, team_bits);
    const int64_t one = int64_t{1} << (62 - std::bit_width<uint32_t>(logits.classes));
    Launch<TokenKernel<T>>(device, logits.rows * grid.blocks_per_row, kBlockThreads,
                           Arguments{.grid = grid, .one = one, .problem = problem});
  });
}

}  // namespace miops::ctc_beam
