// Forced alignment on the GPU. A block takes a row, one tile of pairs after another, with a pair
// for each thread. A seam carries a tile's last label to the next. One thread then traces the path
// back.
#include "ctc/align.h"
#include "ctc/gpu.h"

namespace miops::ctc {
namespace {

// Leaves each thread the registers to load a word's worth of frames ahead.
constexpr int kAlignThreads = 512;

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

template <class T>
MIOPS_DEVICE void AdvanceTile(const AlignProblem& p, const Labels& labels, int tile,
                              Shared<RealOf<T>>& shared) {
  const int64_t row = blockIdx.x;
  const int thread = threadIdx.x;
  const int pair = tile * blockDim.x + thread;
  const int frames = InputLength(p, row);
  const int label = labels.ClassAt(pair);
  const bool labels_differ = labels.Differ(pair - 1, pair);
  const double* seam_in = p.seams + (2 * row + tile % 2) * p.frames;
  double* seam_out = p.seams + (2 * row + (tile + 1) % 2) * p.frames;
  const T* logits = static_cast<const T*>(p.logits) + row * p.frames * p.classes;

  BestPair best{pair == 0 ? 0 : kNoPath, kNoPath};
  T scores[kFramesPerWord] = {};
  for (int first = -kFramesPerWord; first < frames && frames > 0; first += kFramesPerWord) {
    const auto ahead = [&](int k) { return Min(first + kFramesPerWord + k, frames - 1); };
    T upcoming[kFramesPerWord];
    MIOPS_UNROLL
    for (int k = 0; k < kFramesPerWord; ++k)
      upcoming[k] = logits[int64_t{ahead(k)} * p.classes + label];
    const int own_frame = ahead(thread % kFramesPerWord);
    const T blank_score = logits[int64_t{own_frame} * p.classes + p.blank];
    const double seam = tile > 0 && thread < kFramesPerWord ? seam_in[own_frame] : kNoPath;
    const int parity = first / kFramesPerWord & 1;

    uint32_t decisions = 0;
    MIOPS_UNROLL
    for (int k = 0; k < kFramesPerWord; ++k) {
      if (first < 0 || first + k >= frames) break;
      shared.labels[k % 2][thread] = best.label;
      if (threadIdx.x == blockDim.x - 1) seam_out[first + k] = best.label;
      __syncthreads();
      const FrameInput& input = shared.inputs[parity][k];
      const double previous = thread > 0 ? shared.labels[k % 2][thread - 1] : input.previous_label;
      decisions |= best.Advance(previous, labels_differ, input.blank_score, Widen(scores[k]))
                   << 4 * k;
    }
    if (first >= 0 && pair <= labels.count) p.Decisions(row, first)[pair] = decisions;
    if (thread < kFramesPerWord)
      shared.inputs[!parity][thread] = FrameInput{static_cast<double>(Widen(blank_score)), seam};
    MIOPS_UNROLL
    for (int k = 0; k < kFramesPerWord; ++k) scores[k] = upcoming[k];
  }
  if (pair == labels.count) shared.last_blank = best.blank;
  if (pair == labels.count - 1) shared.last_label = best.label;
  __syncthreads();
}

template <class T>
__global__ __launch_bounds__(kAlignThreads) void AlignKernel(MIOPS_ARGUMENTS AlignProblem p) {
  using Real = RealOf<T>;
  MIOPS_SHARED(Shared<Real>, shared);
  const int64_t row = blockIdx.x;
  const Labels labels(p, row);
  for (int tile = 0; tile <= labels.count / static_cast<int>(blockDim.x); ++tile) {
    AdvanceTile<T>(p, labels, tile, shared);
  }
  auto tally = Tally<Real>::Of(p, row, threadIdx.x, blockDim.x);
  tally = TeamReduce(tally, blockDim.x, shared.tallies,
                     [](const Tally<Real>& a, const Tally<Real>& b) { return a + b; });
  if (threadIdx.x == 0) {
    shared.outcome =
        TraceBack(p, row, tally, labels.count > 0 ? shared.last_label : kNoPath, shared.last_blank);
  }
  __syncthreads();
  for (int frame = threadIdx.x; frame < p.frames; frame += blockDim.x) {
    FinishFrame<T>(p, row, frame, shared.outcome);
  }
}

}  // namespace

void ComputeAlignment(Device device, const AlignProblem& p) {
  ComputeEmissions(device, StatsOnly(p));
  DispatchFloat(p.dtype, [&](auto logit) {
    Launch<AlignKernel<decltype(logit)>>(device, p.rows,
                                         Min(WholeWaves(p.label_width + 1), kAlignThreads), p);
  });
}

}  // namespace miops::ctc
