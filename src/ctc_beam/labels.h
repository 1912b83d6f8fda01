// Writes out a hypothesis's labels. Its links give those of this call, and the given state the
// rest.
#pragma once

#include "ctc_beam/beam.h"

namespace miops::ctc_beam {

// The slot of the given state from which a hypothesis descends. `{}` stands for no hypothesis.
struct Ancestor {
  int slot;
  int shared_labels;
  int length;  // The hypothesis's own, with the labels of this call.
};

MIOPS_INLINE Ancestor WriteNewLabels(const Problem& problem, int64_t row, const Hypothesis& self,
                                     Labels labels) {
  if (labels.room == 0) return {};
  const Link* links = problem.LinksOf(row);
  int link = self.link, count = self.length;
  for (; link >= 0; link = links[link].previous) {
    if (--count < labels.room) labels.first[count] = links[link].label;
  }
  return {.slot = ~link, .shared_labels = count, .length = self.length};
}

// Writes every `step`th of the ancestor's labels, and of the padding.
MIOPS_INLINE void WriteOtherLabels(const Problem& problem, int64_t row, Ancestor ancestor,
                                   Labels labels, int first, int step) {
  const int32_t* given = problem.given.LabelsAt(row, ancestor.slot);
  for (int i = first; i < Min(ancestor.shared_labels, labels.room); i += step) {
    labels.first[i] = i < problem.given.max_labels ? given[i] : -1;
  }
  for (int i = Min(ancestor.length, labels.room) + first; i < labels.room; i += step) {
    labels.first[i] = -1;
  }
}

}  // namespace miops::ctc_beam
