// The tangent on the GPU. A team takes a frame. With d the direction, the frame's tangent is
//
//   sum over classes of softmax * d
//     - d[blank] - sum over labels of occupancy * (d[label] - d[blank])
//
// since the blank's occupancy is 1 less the labels'. So no class needs its occupancy summed, and
// the members add their parts in a fixed order.
#include "ctc/saved_frame.h"
#include "sequence/team.h"

namespace miops::ctc {
namespace {

struct Arguments {
  FrameGrid grid;
  TangentProblem problem;
};

// One member's part of the first sum.
template <class T>
MIOPS_DEVICE RealOf<T> SoftmaxPart(const SavedFrame<T>& frame, const T* direction, Team team) {
  using Real = RealOf<T>;
  // Two arrays of float64 packs would not fit in the registers.
  constexpr int kPacks = kLogitsPacks * sizeof(float) / sizeof(Real);
  const int classes = frame.labels.classes;
  const int pack_distance = team.width * kLogitsPack;
  Real sum = 0;
  for (int first = team.member * kLogitsPack - Lead<kLogitsPack>(direction); first < classes;
       first += kPacks * pack_distance) {
    Pack<T, kLogitsPack> logits[kPacks] = {};
    Pack<T, kLogitsPack> directions[kPacks] = {};
    MIOPS_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      const int at = first + i * pack_distance;
      if (at >= classes) break;
      logits[i] =
          Load<kLogitsPack>(frame.logits + at, -at, classes - at, Narrow<T>(-kInfinity<Real>));
      directions[i] = Load<kLogitsPack>(direction + at, -at, classes - at);
    }
    Real round_sum = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      if (first + i * pack_distance >= classes) break;
      MIOPS_UNROLL
      for (int k = 0; k < kLogitsPack; ++k) {
        const Real probability = frame.softmax.Probability(Widen(logits[i][k]));
        round_sum += Weighted(probability, Widen(directions[i][k]));
      }
    }
    sum += round_sum;
  }
  return sum;
}

// One member's part of what is taken from it.
template <class T>
MIOPS_DEVICE RealOf<T> OccupancyPart(const SavedFrame<T>& frame, const T* direction, Team team) {
  using Real = RealOf<T>;
  const Real along_blank =
      Select<Real>(frame.CanEmitBlank(), Widen(direction[frame.labels.blank]), 0);
  Real sum = team.member == 0 ? along_blank : 0;
  for (int first = frame.band.first + team.member; first < frame.band.end;
       first += team.width * kGathersPerThread) {
    // Separate loops keep all of a round's loads in flight together.
    Real shares[kGathersPerThread];
    int classes[kGathersPerThread];
    T along_labels[kGathersPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kGathersPerThread; ++i) {
      const int position = first + i * team.width;
      shares[i] = position < frame.band.end ? frame.occupancy[position] : 0;
      classes[i] = position < frame.band.end ? frame.labels.values[position] : 0;
    }
    MIOPS_UNROLL
    for (int i = 0; i < kGathersPerThread; ++i) {
      along_labels[i] = direction[Clamp(classes[i], 0, frame.labels.classes - 1)];
    }
    MIOPS_UNROLL
    for (int i = 0; i < kGathersPerThread; ++i) {
      if (shares[i] >= kNegligibleShare<Real>) {
        sum += shares[i] * (Widen(along_labels[i]) - along_blank);
      }
    }
  }
  return sum;
}

template <class T>
__global__ __launch_bounds__(kBlockThreads) void TangentKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  using Shared = PerWave<Real, kBlockThreads>;
  MIOPS_SHARED(Shared, shared);
  const TangentProblem& p = a.problem;
  const Logits& logits = p.batch.logits;
  const Team team = Team::OfThisThread(a.grid.team_bits);
  const int64_t row = a.grid.Row();
  // A team past the row's end must still join the reduction.
  const bool is_in_row = a.grid.Frame() < logits.frames;
  const int frame_index = Min(a.grid.Frame(), logits.frames - 1);
  const SavedFrame<T> frame(p.batch, p.saved, row, frame_index);
  const int64_t frame_in_batch = row * logits.frames + frame_index;
  const T* direction = p.Direction<T>(row, frame_index);

  Real tangent = frame.outcome == Outcome::kNan ? kNan<Real> : 0;
  if (is_in_row && frame.HasOccupancy()) {
    if (p.batch.apply_softmax) tangent = SoftmaxPart(frame, direction, team);
    tangent -= OccupancyPart(frame, direction, team);
  }
  tangent = TeamReduce(tangent, team.width, shared, Sum{});
  if (is_in_row && team.member == 0) static_cast<Real*>(p.frame_tangents)[frame_in_batch] = tangent;
}

template <class T>
void LaunchTangent(Device device, const TangentProblem& p) {
  const Logits& logits = p.batch.logits;
  const int bits = TeamBitsAcrossChip(logits, UsefulTeamWidth<T>(logits, p.batch.MostLabels()));
  const FrameGrid grid = FrameGrid::Of(logits.frames, bits);
  Launch<TangentKernel<T>>(device, logits.rows * grid.blocks_per_row, kBlockThreads,
                           Arguments{.grid = grid, .problem = p});
}

}  // namespace

void ComputeTangent(Device device, const TangentProblem& p) {
  DispatchFloat(p.batch.logits.dtype,
                [&](auto logit) { LaunchTangent<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc
