// The CTC loss (Graves et al., 2006) and its derivatives.
//
// THE RECURRENCE. A path emits one class on each of a row's T frames, and spells the row's L labels
// if merging its repeats and dropping its blanks leaves them. The loss is -log of the summed
// probability of those paths. They run through a lattice of 2L + 1 states, which we take in L + 1
// pairs: label i, and the blank before it. The last pair has only its blank. With y the frame's
// emissions, and blank[0] = 1 and all else 0 before the first frame, each frame takes alpha to
//
//   blank'[i] = y[blank]    * (blank[i] + label[i - 1])
//   label'[i] = y[labels[i]] * (label[i] + blank[i] + label[i - 1] if labels i - 1 and i differ)
//
// The sums in brackets are the pair's inflow. After the last frame, the row's probability is
// blank[L] + label[L - 1]. Beta is alpha with both the frames and the labels reversed. A label's
// occupancy on a frame is the share of the probability whose paths are on it then: one direction's
// inflow, times the other's state, over the row's probability.
//
// THE STAGES. 1 and 2 are the forward op, and 3 is the gradient or the tangent.
//
// 1. Each real frame gets its softmax and its emissions, exp(logit - largest logit).
//    CPU: emissions.cc. GPU: emissions.hip.
// 2. The lattice gives each row's loss, and each label's occupancy on each frame.
//    CPU: lattice.cc. GPU: lattice.hip, which leaves some batches to on_chip.hip or
//    large_batch.hip.
// 3. A frame's gradient is its softmax less the occupancy of each class. Blank's is 1 less the
//    labels'. A frame's tangent is its gradient times a direction, summed over the classes.
//    CPU: derivatives.cc. GPU: gradient.hip and tangent.hip.
//
// THE BUFFERS of one row. Arrays by slot are dense in the row's true label count or columns, and
// leave the end of their room unwritten.
//
//   logits       [frame, class]     the dtype         operand
//   frame stats  [frame]            FrameStats        saved for stage 3
//   row stats    one                RowStats          saved
//   occupancy    [slot, label]      Real              saved; first holds an inflow's mantissa
//   exponents    [slot, label]      Scaled::Int       scratch; that inflow's exponent. A GPU packs
//                                                     each label's for a few slots together
//   emissions    [slot, column]     Scaled            scratch; a CPU's are in emissions_cpu.h
//   frontiers    [direction, pair]  Pair              scratch, GPU
//   seams        [tile, slot]       Scaled            scratch, GPU
//
// THE TILES. On the GPU, alpha and beta run at once and meet at the middle slot, which gives the
// loss. For the occupancy, each then goes on over the half that the other has stored. A long row's
// half is cut up as below, and a block takes one span of one tile. It needs the frontier from its
// left and the seam from above, so each diagonal is a launch, numbered here.
//
//                       alpha -->           middle           <-- beta
//            slot 0 |  span  |  span  |  span  |  span  |  span  |  span  | slot T - 1
//   pair 0          +--------+--------+--------+--------+--------+--------+
//       tile        |   0    >   1    >   2    |   3    <   2    <   1    |   > <  frontier
//                   +---v----+---v----+---v----+---^----+---^----+---^----+   v ^  seam
//       tile        |   1    >   2    >   3    |   2    <   1    <   0    |
//   pair L          +--------+--------+--------+--------+--------+--------+
//
// THE WORDS.
//
//   pair      A label's state and that of the blank before it.
//   slot      A real frame's number among its row's real frames. The lattice sees no padding.
//   column    A place in a frame's list of emissions: see Row.
//   band      The labels that a complete path can be at on one slot. The others have no occupancy.
//   lattice   A row's states on all its slots.
//   team      The GPU threads that take one frame, in stages 1 and 3.
//   tile      The neighbouring pairs that one block advances, with a lane for each.
//   chunk     The few slots that a wave advances between two barriers.
//   tick      The time between those barriers.
//   span      The chunks that a block advances in one launch.
//   frontier  One direction's pairs where it last stopped: after a span, and at the middle.
//   segment   Eight slots, which large_batch.hip takes at a time.
//   relay     What a wave is handed for a slot, in shared memory: the blank's emission, and the
//             last label of the wave before it.
//   seam      A tile's last label on every slot, in global memory, for the next tile.
#pragma once

#include "ctc/scratch.h"
#include "sequence/batch.h"
#include "sequence/scaled.h"
#include "sequence/softmax.h"

namespace miops::ctc {

using namespace sequence;

struct RowStats {
  Outcome outcome;
  int32_t real_frames;
};

template <class Real>
struct FrameStats {
  // With raw scores, the shift is the largest among the blank and the row's labels, and log2_sum is
  // 0, or NaN if one of those is NaN or +inf.
  Softmax<Real> softmax;
  Real slot;  // -1 for a padded frame.
};

// What the forward op leaves for stage 3.
struct Saved {
  void* frame_stats;
  RowStats* row_stats;
  void* occupancy;

  template <class Real>
  MIOPS_INLINE FrameStats<Real>* FrameStatsOf(const Batch& batch, int64_t row) const {
    return static_cast<FrameStats<Real>*>(frame_stats) + row * batch.logits.frames;
  }
  template <class Real>
  MIOPS_INLINE Real* OccupancyOf(const Batch& batch, int64_t row) const {
    const int slots = PaddedFrames(batch.logits.frames);
    return static_cast<Real*>(occupancy) + row * slots * batch.label_width;
  }
};

struct LossProblem {
  void* loss;
  double infeasible_loss;
  bool saves_occupancy;  // If not, there is no room for it.
  bool is_large_batch;   // Whether large_batch.hip takes it.
  Saved saved;
  void* scratch;
  ScratchLayout layout;
  Batch batch;

  RowSizes Sizes() const {
    return {.frames = batch.logits.frames,
            .classes = batch.logits.classes,
            .label_width = batch.label_width,
            .real_bytes = static_cast<int>(BytesOf(RealDType(batch.logits.dtype))),
            .saves_occupancy = saves_occupancy};
  }
};

struct GradientProblem {
  const void* cotangent;  // [row]
  void* gradient;
  FrameStrides gradient_strides;
  Saved saved;
  Batch batch;
};

struct TangentProblem {
  const void* direction;
  FrameStrides direction_strides;
  void* frame_tangents;  // [row, frame]
  Saved saved;
  Batch batch;
  Sharing direction_sharing;

  template <class T>
  MIOPS_INLINE const T* Direction(int64_t row, int frame) const {
    const int64_t offset = direction_strides.Offset(direction_sharing.LogitRow(row), frame);
    return static_cast<const T*>(direction) + offset;
  }
};

// Each platform implements these.
void ComputeEmissions(Device device, const LossProblem& problem);  // Stage 1, for ComputeLoss.
void ComputeLoss(Device device, const LossProblem& problem);
void ComputeGradient(Device device, const GradientProblem& problem);
void ComputeTangent(Device device, const TangentProblem& problem);

}  // namespace miops::ctc
