// The transducer loss (Graves, 2012), and its form with durations, TDT (Xu et al., 2023).
//
// A row has T frames and U labels. Node (t, u) has read t frames and written u labels, and a cell
// is the logits of one node. There are three steps, each a target of its own, because the joint
// form runs the first and the last on tiles of cells:
//
//   arcs      A cell's logits give the log-probabilities of its arcs.           cell.h
//   lattice   Those give the loss, and each arc's occupancy, or the best path.  lattice.h
//   gradient  A cell's logits and its arcs' occupancy give its gradient.        cell.h
//
// Arcs and occupancy are [row, frame, column, 2 + durations]: the blank, the next label, and then
// each duration. They are 0 in the padding, and for the label of a row's last column.
#pragma once

#include "platform/dtype.h"

namespace miops::transducer {

constexpr int kBlank = 0, kLabel = 1, kFirstDuration = 2;
constexpr int kMaxDurations = 16;

// Lengths come from device memory and may hold anything, so they are clamped to address it.
struct Grid {
  const int32_t* input_lengths;  // [row]
  const int32_t* label_lengths;  // [row]
  int64_t rows;
  int frames, columns;
  int label_width;  // One less than the columns. In a tile, the last column has a label too.

  MIOPS_INLINE int Frames(int64_t row) const { return Clamp(input_lengths[row], 0, frames); }
  MIOPS_INLINE int Labels(int64_t row) const { return Clamp(label_lengths[row], 0, label_width); }
  MIOPS_INLINE bool HasValidLengths(int64_t row) const {
    return Frames(row) == input_lengths[row] && Labels(row) == label_lengths[row];
  }
  MIOPS_INLINE int64_t CellsPerRow() const { return int64_t{frames} * columns; }
  MIOPS_INLINE int64_t Cells() const { return rows * CellsPerRow(); }
};

struct Cells {
  Grid grid;
  const void* logits;     // [row, frame, column, tokens + durations]
  const int32_t* labels;  // [row, label_width]
  DType dtype;
  int tokens, durations, blank;
  bool apply_softmax;

  MIOPS_INLINE int Classes() const { return tokens + durations; }
  MIOPS_INLINE int ArcsPerCell() const { return kFirstDuration + durations; }
};

struct ArcsProblem {
  Cells cells;
  double sigma;
  void* arcs;
  void* softmaxes;  // [row, frame, column, 2]: each cell's Softmax over its tokens.
};

struct GradientProblem {
  Cells cells;
  double fastemit;
  const void* softmaxes;
  const void* occupancy;
  const void* cotangent;  // [row]
  void* gradient;
};

struct LatticeProblem {
  Grid grid;
  const void* arcs;
  DType dtype;
  bool takes_best;  // Only the best path counts, instead of the sum of all.
  double least_loss, infeasible_loss;

  void* loss;             // [row]
  void* occupancy;        // Null if it is not wanted.
  int32_t* label_frames;  // [row, label_width], for the best path.

  double* totals;  // [row]: beta(0, 0), or NaN for an invalid row and -inf for an infeasible one.
  double* betas;   // [row, frame, column]
  double* alphas;  // The same, only with occupancy.

  int duration_count;  // 0 for RNN-T.
  int durations[kMaxDurations];

  MIOPS_INLINE int Directions() const { return occupancy ? 2 : 1; }
};

void ComputeArcs(Device device, const ArcsProblem& problem);
void ComputeLattice(Device device, const LatticeProblem& problem);
void ComputeGradient(Device device, const GradientProblem& problem);

}  // namespace miops::transducer
