// Where one row's buffers are, in stages 1 and 2.
#pragma once

#include "ctc/ctc.h"
#include "ctc/recurrence.h"

namespace miops::ctc {

// What stage 1 leaves for a slot of a large batch, in place of its emissions.
template <class Real>
struct alignas(Scaled<Real>) EmissionSource {
  Real shift;
  int frame;
};

template <class Real>
struct Row {
  using Value = Scaled<Real>;

  // Cut to one a frame. A row that has more is infeasible, whatever its lattice says.
  Labels labels;
  // A frame's emissions have a column for each class, or if that is shorter, for each label
  // position and then the blank.
  bool by_class;
  int columns;
  FrameStats<Real>* stats;
  // Of the rest, a kernel uses only those that its path has room for: see scratch.h.
  Real* occupancy = nullptr;
  typename Value::Int* exponents = nullptr;
  Value* emissions = nullptr;
  Pair<Real>* frontiers = nullptr;
  Value* probability = nullptr;
  Value* seams = nullptr;

  static MIOPS_INLINE Row InScratch(const LossProblem& p, int64_t index) {
    Row row(p, index);
    Value* scratch = static_cast<Value*>(p.scratch) + index * p.layout.size;
    row.emissions = scratch;
    row.frontiers = reinterpret_cast<Pair<Real>*>(scratch + p.layout.frontiers);
    row.probability = scratch + p.layout.probability;
    row.seams = scratch + p.layout.seams;
    row.exponents = reinterpret_cast<typename Value::Int*>(scratch + p.layout.exponents);
    return row;
  }

  static MIOPS_INLINE Row OnChip(const LossProblem& p, int64_t index, Value* emissions,
                                 Pair<Real>* frontiers) {
    Row row(p, index);
    row.emissions = emissions;
    row.frontiers = frontiers;
    return row;
  }

  MIOPS_INLINE EmissionSource<Real>* Sources() const {
    return reinterpret_cast<EmissionSource<Real>*>(emissions);
  }

  MIOPS_INLINE int ColumnAt(int position) const {
    return by_class ? labels.ClassAt(position) : position;
  }
  MIOPS_INLINE int BlankColumn() const { return ColumnAt(labels.count); }
  MIOPS_INLINE int ClassOf(int column) const { return by_class ? column : labels.ClassAt(column); }

  // The position of the label in a direction's pair. Pairs past the last label get the blank's.
  MIOPS_INLINE int PositionOf(int pair, bool backward) const {
    if (pair >= labels.count) return labels.count;
    return backward ? labels.count - 1 - pair : pair;
  }

  // One direction's pairs, in its own order.
  MIOPS_INLINE Pair<Real>* Frontier(bool backward) const {
    return frontiers + (backward ? labels.count + 1 : 0);
  }

  // The probability of the paths that cross the middle into one of alpha's pairs. Beta counts from
  // the other end, and pairs a label with the blank after it.
  MIOPS_INLINE Value Crossing(int pair) const {
    const Pair<Real>* alpha = Frontier(false) + pair;
    const Pair<Real>* beta = Frontier(true) + labels.count - pair;
    const Value previous_label = pair > 0 ? alpha[-1].label : Value::Zero();
    const Pair<Real> inflow = alpha->Inflow(previous_label, labels.Differ(pair - 1, pair));
    const Value beta_label = pair < labels.count ? beta[-1].label : Value::Zero();
    return inflow.blank * beta->blank + inflow.label * beta_label;
  }

 private:
  MIOPS_INLINE Row(const LossProblem& p, int64_t index)
      : labels(Labels(p.batch, index).First(p.batch.logits.frames)),
        by_class(labels.classes <= labels.count + 1),
        columns(by_class ? labels.classes : labels.count + 1),
        stats(p.saved.FrameStatsOf<Real>(p.batch, index)) {
    if (p.saves_occupancy) occupancy = p.saved.OccupancyOf<Real>(p.batch, index);
  }
};

}  // namespace miops::ctc
