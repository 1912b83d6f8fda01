// Stage 2 on the CPU. A thread takes a row, and runs alpha and then beta over the band of reachable
// states. Mantissas and exponents are in separate arrays, so each frame is one vectorised loop.
#include "ctc/emissions_cpu.h"
#include "ctc/tally.h"
#include "platform/threads.h"

namespace miops::ctc {
namespace {

// Scaled values by label position, from -1 to one past the last, all zero at first.
template <class Real>
class Line {
  using Value = Scaled<Real>;

 public:
  explicit Line(int labels)
      : mantissas_(labels + 2, 1), exponents_(labels + 2, Value::kZeroExponent) {}

  Value operator[](int position) const {
    return {mantissas_[position + 1], exponents_[position + 1]};
  }
  void Set(int position, Value value) {
    mantissas_[position + 1] = value.mantissa;
    exponents_[position + 1] = value.exponent;
  }
  Emissions<Real> AsEmissions() { return {&mantissas_[1], &exponents_[1]}; }

 private:
  std::vector<Real> mantissas_;
  std::vector<typename Value::Int> exponents_;
};

// One direction's states: 1 is alpha, and -1 beta. Both index them by label position, and a label's
// blank is the one before it in that direction.
template <class Real, int kDirection>
class Recursion {
  using Value = Scaled<Real>;

 public:
  Recursion(const Row<Real>& row, int frames)
      : row_(row),
        frames_(frames),
        count_(row.labels.count),
        blanks_(count_),
        labels_(count_),
        next_blanks_(count_),
        next_labels_(count_),
        gathered_(count_),
        columns_(count_ + 1),
        differ_(count_ + 1) {
    blanks_.Set(kDirection > 0 ? 0 : count_ - 1, Value::One());
    for (int i = 0; i <= count_; ++i) {
      columns_[i] = row.ColumnAt(i);
      differ_[i] = row.labels.Differ(i - kDirection, i);
    }
  }

  // Moves a band on to a frame, and calls visit(position, inflow, state) for each of its labels,
  // perhaps twice.
  template <class Visit>
  void Step(int slot, Band band, Visit visit) {
    const auto by_column = Emissions<Real>::Of(row_, frames_, slot);
    const Value blank_emission = by_column[columns_[count_]];
    const Emissions<Real> emissions = row_.by_class ? Gather(by_column, band) : by_column;
    ForEachInLanes(band.first, band.end, [&](int i) {
      const Pair<Real> inflow =
          Pair<Real>{blanks_[i], labels_[i]}.Inflow(labels_[i - kDirection], differ_[i] != 0);
      const Value label = (inflow.label * emissions[i]).Normalised();
      next_blanks_.Set(i, (inflow.blank * blank_emission).Normalised());
      next_labels_.Set(i, label);
      visit(i, inflow.label, label);
    });
    // Alpha's final blank has no label, so it lies one past the band.
    if (kDirection > 0 && band.end == count_) {
      next_blanks_.Set(count_, (Ending() * blank_emission).Normalised());
    }
    std::swap(blanks_, next_blanks_);
    std::swap(labels_, next_labels_);
  }

  // Alpha's last blank and last label.
  Value Ending() const { return blanks_[count_] + labels_[count_ - 1]; }

 private:
  Emissions<Real> Gather(Emissions<Real> by_column, Band band) {
    const Emissions<Real> by_position = gathered_.AsEmissions();
    ForEachInLanes(band.first, band.end,
                   [&](int i) { by_position.Set(i, by_column[columns_[i]]); });
    return by_position;
  }

  const Row<Real> row_;
  const int frames_, count_;
  Line<Real> blanks_, labels_, next_blanks_, next_labels_, gathered_;
  std::vector<int> columns_;
  std::vector<typename Value::Int> differ_;  // Flags as wide as the other lanes, to vectorise.
};

// The band, widened to a whole vector if the row has that many labels. The states that this adds
// are either zero still, or on no complete path, so they change nothing within the band.
Band WideBand(int slot, int frames, int labels) {
  const Band band = Band::Of(slot, frames, labels);
  const int end = Min(Max(band.end, band.first + kCpuLanes), labels);
  return {.first = Max(Min(band.first, end - kCpuLanes), 0), .end = end};
}

// Returns the row's probability.
template <class Real>
Scaled<Real> RunAlpha(const Row<Real>& row, int frames, bool stores_inflows) {
  using Value = Scaled<Real>;
  const int count = row.labels.count;
  Recursion<Real, 1> alpha(row, frames);
  for (int slot = 0; slot < frames; ++slot) {
    const Band band = WideBand(slot, frames, count);
    if (!stores_inflows) {
      alpha.Step(slot, band, [](int, Value, Value) {});
      continue;
    }
    Real* mantissas = row.occupancy + int64_t{slot} * count;
    auto* exponents = row.exponents + int64_t{slot} * count;
    alpha.Step(slot, band, [=](int i, Value inflow, Value) {
      mantissas[i] = inflow.mantissa;
      exponents[i] = inflow.exponent;
    });
  }
  return alpha.Ending().Normalised();
}

// Turns the inflows that alpha has stored into occupancy.
template <class Real>
void RunBeta(const Row<Real>& row, int frames, const Posterior<Real> posterior) {
  using Value = Scaled<Real>;
  const int count = row.labels.count;
  Recursion<Real, -1> beta(row, frames);
  std::vector<Real> shares(count);
  for (int slot = frames - 1; slot >= 0; --slot) {
    const Band band = WideBand(slot, frames, count);
    Real* occupancy = row.occupancy + int64_t{slot} * count;
    const auto* exponents = row.exponents + int64_t{slot} * count;
    beta.Step(slot, band, [&](int i, Value, Value label) {
      shares[i] = posterior({occupancy[i], exponents[i]}, label);
    });
    ForEachInLanes(band.first, band.end, [&](int i) { occupancy[i] = shares[i]; });
  }
}

template <class Real>
void ComputeRow(const LossProblem& p, int64_t index) {
  const auto row = Row<Real>::InScratch(p, index);
  const int frames = p.saved.row_stats[index].real_frames;
  auto tally = Tally<Real>::Of(p, index, /*first=*/0, /*stride=*/1);
  if (frames >= tally.frames_needed) tally.probability = RunAlpha(row, frames, p.saves_occupancy);
  const Outcome outcome = tally.Judge(p.batch, index, frames);
  tally.Record(p, index, outcome);
  if (p.saves_occupancy && outcome == Outcome::kFinite) {
    RunBeta(row, frames, Posterior<Real>::Of(tally.probability));
  }
}

template <class Real>
void ComputeRows(Device device, const LossProblem& p) {
  const Logits& logits = p.batch.logits;
  const int64_t label_states = int64_t{logits.frames} * p.batch.label_width;
  PreferHugePages(p.scratch, logits.rows * p.layout.size * sizeof(Scaled<Real>));
  if (p.saves_occupancy) {
    PreferHugePages(p.saved.occupancy, logits.rows * label_states * sizeof(Real));
  }
  ComputeEmissions(device, p);
  const int64_t rows_per_task = ItemsPerTask(label_states + logits.frames);
  ParallelFor(device, logits.rows, rows_per_task, [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) ComputeRow<Real>(p, row);
  });
}

}  // namespace

ScratchParts ScratchNeeded(const RowSizes& sizes, const Size& /*rows*/) {
  return {.emissions = sizes.Emissions(), .exponents = sizes.Exponents()};
}

void ComputeLoss(Device device, const LossProblem& p) {
  DispatchFloat(p.batch.logits.dtype,
                [&](auto logit) { ComputeRows<RealOf<decltype(logit)>>(device, p); });
}

}  // namespace miops::ctc
