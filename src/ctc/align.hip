// Forced alignment on the GPU. A block takes a row, one tile of pairs after another, with a few
// neighbouring pairs for each thread. A seam carries a tile's last label to the next. One thread
// then traces the path back.
#include "ctc/align.h"
#include "ctc/gpu.h"
#include "platform/hints.h"

namespace miops::ctc {
namespace {

// Leaves each thread the registers to load a word's worth of frames ahead.
constexpr int kAlignThreads = 512;
// In a row with more pairs than threads, this many share the cost of each frame's barrier.
template <class Real>
constexpr int kPairsInLongRows = 16 / sizeof(Real);

// What a frame brings beside each thread's own label score.
struct FrameInput {
  double blank_score, previous_label;
};

template <class Real>
struct Shared {
  double labels[2][kAlignThreads];       // By the frame's parity, so one barrier a frame is enough.
  FrameInput inputs[2][kFramesPerWord];  // By the word's parity.
  double last_label, last_blank;
  PerWave<Tally<Real>, kAlignThreads> tallies;
  Outcome outcome;
};

template <class T, int kPairs>
MIOPS_DEVICE void AdvanceTile(const AlignProblem& p, const Labels& labels, int tile,
                              Shared<RealOf<T>>& shared) {
  const int64_t row = blockIdx.x;
  const int thread = threadIdx.x;
  const int first_pair = (tile * blockDim.x + thread) * kPairs;
  const int frames = InputLength(p, row);
  const double* seam_in = p.seams + (2 * row + tile % 2) * p.frames;
  double* seam_out = p.seams + (2 * row + (tile + 1) % 2) * p.frames;
  const T* logits = static_cast<const T*>(p.logits) + row * p.frames * p.classes;
  int classes[kPairs];
  bool labels_differ[kPairs];
  BestPair best[kPairs];
  MIOPS_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    const int pair = first_pair + i;
    classes[i] = labels.ClassAt(pair);
    labels_differ[i] = labels.Differ(pair - 1, pair);
    best[i] = {pair == 0 ? 0 : kNoPath, kNoPath};
  }

  T scores[kFramesPerWord][kPairs] = {};
  for (int first = -kFramesPerWord; first < frames && frames > 0; first += kFramesPerWord) {
    const auto ahead = [&](int k) { return Min(first + kFramesPerWord + k, frames - 1); };
    T upcoming[kFramesPerWord][kPairs];
    MIOPS_UNROLL
    for (int k = 0; k < kFramesPerWord; ++k) {
      const T* frame = logits + int64_t{ahead(k)} * p.classes;
      MIOPS_UNROLL
      for (int i = 0; i < kPairs; ++i) upcoming[k][i] = frame[classes[i]];
    }
    const int own_frame = ahead(thread % kFramesPerWord);
    const T blank_score = logits[int64_t{own_frame} * p.classes + p.blank];
    const double seam = tile > 0 && thread < kFramesPerWord ? seam_in[own_frame] : kNoPath;
    const int parity = first / kFramesPerWord & 1;

    uint32_t decisions[kPairs] = {};
    MIOPS_UNROLL
    for (int k = 0; k < kFramesPerWord; ++k) {
      if (first < 0 || first + k >= frames) break;
      shared.labels[k % 2][thread] = best[kPairs - 1].label;
      if (threadIdx.x == blockDim.x - 1) seam_out[first + k] = best[kPairs - 1].label;
      __syncthreads();
      const FrameInput& input = shared.inputs[parity][k];
      double previous = thread > 0 ? shared.labels[k % 2][thread - 1] : input.previous_label;
      MIOPS_UNROLL
      for (int i = 0; i < kPairs; ++i) {
        const double own = best[i].label;
        decisions[i] |=
            best[i].Advance(previous, labels_differ[i], input.blank_score, Widen(scores[k][i]))
            << 4 * k;
        previous = own;
      }
    }
    MIOPS_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const int pair = first_pair + i;
      if (first >= 0 && pair <= labels.count) p.Decisions(row, first)[pair] = decisions[i];
    }
    if (thread < kFramesPerWord)
      shared.inputs[!parity][thread] = FrameInput{static_cast<double>(Widen(blank_score)), seam};
    memcpy(scores, upcoming, sizeof(scores));
  }
  MIOPS_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    if (first_pair + i == labels.count) shared.last_blank = best[i].blank;
    if (first_pair + i == labels.count - 1) shared.last_label = best[i].label;
  }
  __syncthreads();
}

template <class T, int kPairs>
__global__ __launch_bounds__(kAlignThreads) void AlignKernel(MIOPS_ARGUMENTS AlignProblem a) {
  using Real = RealOf<T>;
  // AMD's compiler would load every field at the start, and run out of scalar registers.
  const AlignProblem& p = InArgumentMemory(a);
  MIOPS_SHARED(Shared<Real>, shared);
  const int64_t row = blockIdx.x;
  const Labels labels(p, row);
  for (int tile = 0; tile <= labels.count / (kPairs * static_cast<int>(blockDim.x)); ++tile) {
    AdvanceTile<T, kPairs>(p, labels, tile, shared);
  }
  auto tally = Tally<Real>::Of(p, row, threadIdx.x, blockDim.x);
  tally = TeamReduce(tally, blockDim.x, shared.tallies, Sum{});
  if (threadIdx.x == 0) {
    shared.outcome =
        TraceBack(p, row, tally, labels.count > 0 ? shared.last_label : kNoPath, shared.last_blank);
  }
  __syncthreads();
  for (int frame = threadIdx.x; frame < p.frames; frame += blockDim.x) {
    FinishFrame<T>(p, row, frame, shared.outcome);
  }
}

template <class T, int kPairs>
void LaunchAlign(Device device, const AlignProblem& p) {
  const int threads = Min(WholeWaves(p.MostLabels() / kPairs + 1), kAlignThreads);
  Launch<AlignKernel<T, kPairs>>(device, p.rows, threads, p);
}

}  // namespace

void ComputeAlignment(Device device, const AlignProblem& p) {
  ComputeEmissions(device, StatsOnly(p));
  DispatchFloat(p.dtype, [&](auto logit) {
    using T = decltype(logit);
    p.MostLabels() < kAlignThreads ? LaunchAlign<T, 1>(device, p)
                                   : LaunchAlign<T, kPairsInLongRows<RealOf<T>>>(device, p);
  });
}

}  // namespace miops::ctc
