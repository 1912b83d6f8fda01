// Forced alignment on the GPU. A block takes a row, one tile of pairs after another, with a few
// neighbouring pairs for each thread. A seam carries a tile's last label to the next. One thread
// then traces the path back.
#include "ctc_align/viterbi.h"
#include "platform/hints.h"
#include "sequence/softmax_gpu.h"

namespace miops::ctc_align {
namespace {

// Leaves each thread the registers to load a word's worth of frames ahead.
constexpr int kAlignThreads = 512;
// In a row with more pairs than threads, this many share the cost of each frame's barrier.
template <class Real>
constexpr int kPairsInLongRows = 16 / sizeof(Real);

// What a frame brings beside each thread's own label score.
struct FrameInput {
  double blank_score;
  double previous_label;  // From the tile before, for the first thread.
};

struct Shared {
  double labels[2][kAlignThreads];       // By the frame's parity, so one barrier a frame is enough.
  FrameInput inputs[2][kFramesPerWord];  // By the word's parity.
  double last_label, last_blank;
  PerWave<int, kAlignThreads> faults;
  Outcome outcome;
};

// Takes one tile through all the frames. Returns whether one of this thread's pairs is spoilt.
template <class T, int kPairs>
MIOPS_DEVICE bool AdvanceTile(const Problem& p, const T* row_logits, const Labels& labels, int tile,
                              bool is_last_tile, Shared& shared) {
  const Logits& logits = p.batch.logits;
  const int64_t row = blockIdx.x;
  const int thread = threadIdx.x;
  const int first_pair = (tile * blockDim.x + thread) * kPairs;
  const int frames = logits.Length(row);
  const double* seam_in = p.seams + (kSeamsPerRow * row + tile % kSeamsPerRow) * logits.frames;
  double* seam_out = p.seams + (kSeamsPerRow * row + (tile + 1) % kSeamsPerRow) * logits.frames;
  KeepInRegister(seam_out);  // Otherwise it is worked out again on every frame.
  const bool reads_seam = tile > 0 && thread < kFramesPerWord;
  const bool writes_seam = !is_last_tile && threadIdx.x == blockDim.x - 1;
  int classes[kPairs];
  bool labels_differ[kPairs];
  BestPair best[kPairs];
  MIOPS_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    const int pair = first_pair + i;
    classes[i] = labels.ClassAt(pair);
    labels_differ[i] = labels.Differ(pair - 1, pair);
    best[i] = {.blank = pair == 0 ? 0 : kNoPath, .label = kNoPath};
  }

  // Each turn loads the next word's frames while it works on this word's. So it starts one word
  // early, with a turn that only loads.
  T scores[kFramesPerWord][kPairs] = {};
  for (int first = -kFramesPerWord; first < frames && frames > 0; first += kFramesPerWord) {
    const auto frame_ahead = [&](int k) { return Min(first + kFramesPerWord + k, frames - 1); };
    T upcoming[kFramesPerWord][kPairs];
    MIOPS_UNROLL
    for (int k = 0; k < kFramesPerWord; ++k) {
      const T* frame = row_logits + int64_t{frame_ahead(k)} * logits.classes;
      MIOPS_UNROLL
      for (int i = 0; i < kPairs; ++i) upcoming[k][i] = frame[classes[i]];
    }
    // The first few threads load one FrameInput each.
    const int own_frame = frame_ahead(thread % kFramesPerWord);
    const T blank_score = row_logits[int64_t{own_frame} * logits.classes + p.batch.blank];
    const double from_seam = reads_seam ? seam_in[own_frame] : kNoPath;
    const int word_parity = (first / kFramesPerWord) & 1;

    uint32_t words[kPairs] = {};
    MIOPS_UNROLL
    for (int k = 0; k < kFramesPerWord; ++k) {
      if (first < 0 || first + k >= frames) break;
      shared.labels[k % 2][thread] = best[kPairs - 1].label;
      if (writes_seam) InGlobalMemory(seam_out)[first + k] = best[kPairs - 1].label;
      __syncthreads();
      const FrameInput& input = shared.inputs[word_parity][k];
      double previous = thread > 0 ? shared.labels[k % 2][thread - 1] : input.previous_label;
      MIOPS_UNROLL
      for (int i = 0; i < kPairs; ++i) {
        const double before_advance = best[i].label;
        const Moves moves =
            best[i].Advance(previous, labels_differ[i], input.blank_score, Widen(scores[k][i]));
        words[i] |= moves.InWord(k);
        previous = before_advance;
      }
    }
    MIOPS_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const int pair = first_pair + i;
      if (first >= 0 && pair <= labels.count) p.MoveWords(row, first)[pair] = words[i];
    }
    if (thread < kFramesPerWord) {
      FrameInput& input = shared.inputs[1 - word_parity][thread];
      input.blank_score = Widen(blank_score);
      input.previous_label = from_seam;
    }
    memcpy(scores, upcoming, sizeof(scores));
  }

  bool is_spoilt = false;
  MIOPS_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    const int pair = first_pair + i;
    if (pair == labels.count) shared.last_blank = best[i].blank;
    if (pair == labels.count - 1) shared.last_label = best[i].label;
    if (pair <= labels.count) is_spoilt |= best[i].IsSpoilt();
  }
  __syncthreads();
  return is_spoilt;
}

template <class T, int kPairs>
__global__ __launch_bounds__(kAlignThreads) void AlignKernel(MIOPS_ARGUMENTS Problem arguments) {
  // AMD's compiler would load every field at the start, and run out of scalar registers.
  const Problem& p = InArgumentMemory(arguments);
  MIOPS_SHARED(Shared, shared);
  const int64_t row = blockIdx.x;
  const T* row_logits = p.batch.logits.Frame<T>(row, 0);
  const Labels labels(p.batch, row);
  const int last_tile = labels.count / (kPairs * static_cast<int>(blockDim.x));
  int faults = 0;
  for (int tile = 0; tile <= last_tile; ++tile) {
    faults += AdvanceTile<T, kPairs>(p, row_logits, labels, tile, tile == last_tile, shared);
  }
  faults += HasBadInput<RealOf<T>>(p, row, threadIdx.x, blockDim.x);
  faults = TeamReduce(faults, blockDim.x, shared.faults, Sum{});
  if (threadIdx.x == 0) {
    const double last_label = labels.count > 0 ? shared.last_label : kNoPath;
    shared.outcome = faults > 0 ? Outcome::kNan : TraceBack(p, row, last_label, shared.last_blank);
  }
  __syncthreads();
  FinishFrames<T>(p, row, shared.outcome, threadIdx.x, blockDim.x);
}

template <class T, int kPairs>
void LaunchAlign(Device device, const Problem& p) {
  const int threads = Min(WholeWaves(p.batch.MostLabels() / kPairs + 1), kAlignThreads);
  Launch<AlignKernel<T, kPairs>>(device, p.batch.logits.rows, threads, p);
}

template <class T>
void AlignRows(Device device, const Problem& p) {
  const Logits& logits = p.batch.logits;
  if (p.batch.apply_softmax) {
    const int64_t useful_width = UsefulTeamWidth<T>(logits, p.batch.MostScores());
    LaunchSoftmaxes(device, logits, TeamBitsAcrossChip(logits, useful_width), p.softmaxes);
  }
  if (p.batch.MostLabels() < kAlignThreads) {
    LaunchAlign<T, 1>(device, p);
  } else {
    LaunchAlign<T, kPairsInLongRows<RealOf<T>>>(device, p);
  }
}

}  // namespace

// A block is as wide as a feasible row needs, so one with more labels than frames may take several
// tiles too.
bool MayNeedSeams(const Size& frames, const Size& label_width) {
  if (!frames.IsKnown() || !label_width.IsKnown()) return true;
  return label_width.Value() >= kAlignThreads || label_width.Value() > frames.Value();
}

void ComputeAlignment(Device device, const Problem& p) {
  DispatchFloat(p.batch.logits.dtype, [&](auto logit) { AlignRows<decltype(logit)>(device, p); });
}

}  // namespace miops::ctc_align
