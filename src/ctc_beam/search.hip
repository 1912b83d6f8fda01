// CTC prefix beam search on the GPU, with one block for each row. beam.h has the equations and a
// frame's four steps, of which tokens.hip has taken the first for all frames at once.
//
// The block reads its beam from the given state, and takes the frames in order. For each:
//
//   frame_gpu.h       reads its tokens, and numbers its candidates
//   candidates_gpu.h  scores them, a thread for each
//   selection_gpu.h   orders the best
//   beam_gpu.h        makes those the next beam
//
// Then it writes the next state and the n best. Every thread follows the same steps, so that all
// reach each barrier. A frame's time is that of its longest chain of dependent steps, and so all
// that a frame reads is in shared memory, apart from the tables and a wide beam.
#include "ctc_beam/candidates_gpu.h"
#include "ctc_beam/results_gpu.h"

namespace miops::ctc_beam {
namespace {

constexpr int kInvalid = -1;  // As a beam's size.

// Under the 48 KiB that every chip gives a block.
template <class Real>
struct Shared {
  Hypothesis narrow_beam[kMaxSharedBeam];
  union {
    struct {
      StagedFrames<Real> staged;
      BeamMemory beam;
      CandidateMemory candidates;
    } search;
    ResultMemory results;
  };
};

MIOPS_DEVICE int SlotBitsFor(int beam_size) {
  int bits = 0;
  while (1 << bits < Max(beam_size, int{kMaxSharedBeam})) ++bits;
  return bits;
}

template <class Real>
MIOPS_DEVICE Beam ReadBeam(const Problem& problem, Shared<Real>& shared) {
  const int64_t row = blockIdx.x;
  const int slot = threadIdx.x;
  const Weights weights = problem.WeightsOf<Real>(row);
  const bool is_narrow = weights.beam_size <= kMaxSharedBeam;
  Beam beam{.problem = problem,
            .memory = shared.search.beam,
            .slots = is_narrow ? shared.narrow_beam : problem.beams + row * problem.next.slots,
            .size = 0};
  if (slot == 0) {
    beam.memory.weights = weights;
    beam.memory.slot_bits = SlotBitsFor(weights.beam_size);
    beam.memory.reserves_a_slot = problem.ReservesASlot(weights);
    beam.memory.may_hold_dominated = true;
  }
  beam.memory.slots_by_key.Clear();
  __syncthreads();

  const int given = Min(problem.given.slots, weights.beam_size);
  if (slot < given) ReadHypothesis(problem, beam.NewScorer(), row, slot, beam.slots[slot]);
  __syncthreads();
  while (beam.size < given && beam.slots[beam.size].total > kImpossible) ++beam.size;
  const bool is_nan = beam.slots[0].total != beam.slots[0].total;
  if (is_nan || !beam.memory.weights.AreValid() || !problem.logits.HasValidLength(row)) {
    beam.size = kInvalid;
  }
  if (slot < beam.size) {
    beam.memory.slots_by_key.Add(beam.slots[slot].key, slot);
    beam.NoteText(slot);
  }
  __syncthreads();
  return beam;
}

template <class Real>
MIOPS_DEVICE void TakeFrames(Beam& beam, StagedFrames<Real>& staged, CandidateMemory& memory) {
  constexpr int kRoom = StagedFrames<Real>::kRoom;
  const Problem& problem = beam.problem;
  const int frames = problem.logits.Length(blockIdx.x), frame_size = 1 + problem.most_tokens;
  memory.Clear();
  int at = kRoom;  // Where the frame is staged. None is yet.
  for (int number = 0; number < frames; ++number, at += frame_size) {
    if (at + frame_size > kRoom) {
      staged.Load(ReadAfresh(problem), number, Min(frames - number, kRoom / frame_size));
      at = 0;
    }
    const Frame<Real> frame(problem, staged, at, beam.memory.slot_bits);
    if (frame.token_count == kInvalidFrame) beam.size = kInvalid;
    if (frame.token_count == 0) {
      // It needs no barrier, since the same thread updated this slot's paths last.
      if (const int slot = threadIdx.x; slot < beam.size) {
        TakeBlank(beam.slots[slot], frame.blank_score);
      }
    } else if (beam.size > 0) {
      __syncthreads();
      Refill(beam, frame, Candidates<Real>(beam, frame, memory).Select(), number);
    }
  }
  __syncthreads();
}

template <class Real>
__global__ MIOPS_BOUNDS(kSearchThreads, 2) void SearchKernel(MIOPS_ARGUMENTS Problem problem) {
  MIOPS_SHARED(Shared<Real>, shared);
  Beam beam = ReadBeam(InArgumentMemory(problem), shared);
  TakeFrames(beam, shared.search.staged, shared.search.candidates);

  const Problem& afresh = ReadAfresh(InArgumentMemory(problem));
  const LastBeam last{.hypotheses = beam.slots,
                      .size = Max(beam.size, 0),
                      .is_valid = beam.size != kInvalid,
                      .weights = afresh.WeightsOf<Real>(blockIdx.x)};
  WriteState(afresh, last, shared.results);
  WriteBest<Real>(afresh, last, shared.results);
}

}  // namespace

void Search(Device device, const Problem& problem) {
  LaunchTokens(device, problem);
  if (problem.logits.dtype == DType::kFloat64) {
    Launch<SearchKernel<double>>(device, problem.logits.rows, kSearchThreads, problem);
  } else {
    Launch<SearchKernel<float>>(device, problem.logits.rows, kSearchThreads, problem);
  }
}

}  // namespace miops::ctc_beam
