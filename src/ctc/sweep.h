// Advances one tile of a row's lattice over a span of frames, in one direction.
//
// A lane keeps one (blank, label) pair in registers and gets the label before it by a shuffle. Each
// wave runs one chunk of frames behind the wave before it, and reads what that wave's last lane
// left in shared memory. So the block meets at a barrier once a chunk, not once a frame.
//
// Beta is alpha with both the frames and the labels reversed. Steps and pairs count in that order.
#pragma once

#include "ctc/gpu.h"

namespace miops::ctc {

enum class Pass {
  kLossOnly,  // To the middle frame.
  kStore,     // To the middle, storing what flows into each label.
  kCombine,   // From the middle, turning what the other direction stored into occupancy.
};

// A chunk's loads are issued one chunk ahead. More frames would not fit in the registers.
template <class Real>
constexpr int kChunk = 32 / sizeof(Real);

// What a wave needs for a chunk beside its own labels' emissions.
template <class Real>
struct Relay {
  Scaled<Real> blank_emission, previous_label;
};

// Double-buffered by chunk. The last wave writes to the entry past its own.
template <class Real, int kMaxPairs>
struct alignas(16) Relays {
  Relay<Real> at[kMaxPairs / kWave + 1][2][kChunk<Real>];
};

struct Span {
  bool backward;
  int tile;
  int first_step, steps;
  int most_steps;  // Among the spans that share this block's barriers.
};

MIOPS_INLINE int StepsToMiddle(int frames, bool backward) { return (frames + !backward) / 2; }

template <class Real>
MIOPS_DEVICE Pair<Real>* Frontier(const Row<Real>& row, bool backward) {
  return row.frontiers + backward * (row.labels.count + 1);
}

template <class Real, Pass kPass>
class Sweep {
  using Value = Scaled<Real>;
  static constexpr int kSteps = kChunk<Real>;

 public:
  // `thread` counts within the `threads` that share this span.
  MIOPS_DEVICE Sweep(const Row<Real>& row, int frames, Span span, int thread, int threads,
                     Posterior<Real> posterior)
      : span_(span), lane_(thread % kWave), wave_(thread / kWave), posterior_(posterior) {
    const int count = row.labels.count;
    const int first_pair = span.tile * threads;
    const int pair = first_pair + thread;
    waves_ = Min<int>(CeilDiv(count + 1 - first_pair, kWave), threads / kWave);
    has_label_ = pair < count;
    frontier_ = pair <= count ? Frontier(row, span.backward) + pair : nullptr;
    state_ = {Select(pair == 0, Value::One(), Value::Zero()), Value::Zero()};
    if (frontier_ && (kPass == Pass::kCombine || span.first_step > 0)) state_ = *frontier_;

    // Lanes past the last label run along on the blank's emissions, and nothing reads them.
    const int direction = span.backward ? -1 : 1;
    const int position = !has_label_ ? count : span.backward ? count - 1 - pair : pair;
    labels_differ_ = row.labels.Differ(position - direction, position);
    const int64_t slot = span.backward ? frames - 1 - span.first_step : span.first_step;
    emission_stride_ = direction * row.columns;
    lattice_stride_ = direction * count;
    label_emissions_ = row.emissions + slot * row.columns + row.ColumnAt(position);
    blank_emissions_ = row.emissions + slot * row.columns + row.ColumnAt(count);
    if (kPass != Pass::kLossOnly) {
      mantissas_ = row.occupancy + slot * count + position;
      exponents_ = row.exponents + slot * count + position;
    }

    // A seam carries one tile's last label to the next tile. Both halves of the frames reuse it.
    const int middle = StepsToMiddle(frames, span.backward);
    Value* seam = row.seams + int64_t{span.tile} * (frames + 1) +
                  span.backward * StepsToMiddle(frames, false) + span.first_step -
                  (kPass == Pass::kCombine ? middle : 0);
    seam_in_ = span.tile > 0 ? seam - (frames + 1) : nullptr;
    seam_out_ = first_pair + threads <= count ? seam : nullptr;
  }

  template <int kMaxPairs>
  MIOPS_DEVICE void Run(Relays<Real, kMaxPairs>& relays) {
    const int ticks = static_cast<int>(CeilDiv(span_.most_steps, kSteps)) + waves_ - !seam_out_;
    Loaded loaded{};
    for (int tick = -1; tick < ticks; ++tick) {
      const int chunk = tick - wave_;
      const int left = span_.steps - chunk * kSteps;
      if (wave_ < waves_ && chunk >= -1 && left > 0) {
        auto& own = relays.at[wave_];
        auto& next = relays.at[wave_ + 1];
        if (chunk >= 0 && left >= 2 * kSteps) {
          Tick<true>(chunk, kSteps, kSteps, loaded, own, next);
        } else {
          Tick<false>(chunk, chunk < 0 ? 0 : left, left - kSteps, loaded, own, next);
        }
      }
      const int step = (tick - waves_) * kSteps + lane_;
      if (seam_out_ && wave_ == 0 && lane_ < kSteps && 0 <= step && step < span_.steps) {
        seam_out_[step] = relays.at[waves_][(tick - waves_) & 1][lane_].previous_label;
      }
      __syncthreads();
    }
    if (frontier_) *frontier_ = state_;
  }

 private:
  using RelayBuffers = Relay<Real>[2][kSteps];

  struct Loaded {
    Value emissions[kSteps];
    Value opposite[kPass == Pass::kCombine ? kSteps : 1];
  };

  // Loads `ahead` steps of the next chunk and takes `steps` of this one. With kWhole both are a
  // whole chunk, and the steps form one block of code that the compiler can overlap.
  template <bool kWhole>
  MIOPS_DEVICE void Tick(int chunk, int steps, int ahead, Loaded& loaded, RelayBuffers& own,
                         RelayBuffers& next_wave) {
    const int64_t first = chunk * kSteps;
    const bool relays = lane_ < (kWhole ? kSteps : Min(ahead, kSteps));
    Relay<Real> relay{Value::Zero(), Value::Zero()};
    if (relays) {
      relay.blank_emission = blank_emissions_[(first + kSteps + lane_) * emission_stride_];
      if (wave_ == 0 && seam_in_) relay.previous_label = seam_in_[first + kSteps + lane_];
    }
    const Value* emissions = label_emissions_ + first * emission_stride_;
    Real* mantissas = mantissas_ + first * lattice_stride_;
    typename Value::Int* exponents = exponents_ + first * lattice_stride_;
    Loaded upcoming = kWhole ? Loaded{} : loaded;
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      if (!kWhole && k >= ahead) continue;
      upcoming.emissions[k] = emissions[(kSteps + k) * emission_stride_];
      if constexpr (kPass == Pass::kCombine) {
        const int at = (kSteps + k) * lattice_stride_;
        if (has_label_) upcoming.opposite[k] = {mantissas[at], exponents[at]};
      }
    }

    const Relay<Real>* relayed = own[chunk & 1];
    Relay<Real> now = kWhole || steps > 0 ? relayed[0] : relay;
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      if (!kWhole && k >= steps) break;
      // Read before the store below, which the compiler could not move it past.
      const Relay<Real> then =
          k + 1 < (kWhole ? kSteps : Min(steps, kSteps)) ? relayed[k + 1] : now;
      if (lane_ == kWave - 1) next_wave[chunk & 1][k].previous_label = state_.label;
      const Value previous = Select(lane_ == 0, now.previous_label, ShuffleUp(state_.label, 1));
      const Pair<Real> inflow = state_.Inflow(previous, labels_differ_);
      state_ = {inflow.blank * now.blank_emission, inflow.label * loaded.emissions[k]};
      if constexpr (kPass == Pass::kStore) {
        if (has_label_) mantissas[k * lattice_stride_] = inflow.label.mantissa;
        if (has_label_) exponents[k * lattice_stride_] = inflow.label.exponent;
      } else if constexpr (kPass == Pass::kCombine) {
        const Real occupancy = posterior_(state_.label, loaded.opposite[k]);
        if (has_label_) mantissas[k * lattice_stride_] = occupancy;
      }
      now = then;
    }
    state_ = {state_.blank.Normalised(), state_.label.Normalised()};

    loaded = upcoming;
    if (relays) {
      Relay<Real>& coming = own[~chunk & 1][lane_];
      coming.blank_emission = relay.blank_emission;
      if (wave_ == 0) coming.previous_label = relay.previous_label;
    }
  }

  const Span span_;
  const int lane_, wave_;
  const Posterior<Real> posterior_;
  int waves_;  // That have a pair.
  bool has_label_, labels_differ_;
  int emission_stride_, lattice_stride_;
  Pair<Real> state_;
  Pair<Real>* frontier_;
  const Value* label_emissions_;
  const Value* blank_emissions_;
  Real* mantissas_ = nullptr;
  typename Value::Int* exponents_ = nullptr;
  const Value* seam_in_;
  Value* seam_out_;
};

}  // namespace miops::ctc
