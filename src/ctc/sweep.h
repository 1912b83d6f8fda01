// Advances one tile of a row's lattice over one span, in one direction. ctc.h explains the words.
//
// A lane keeps one pair in registers, and gets the label before it by a shuffle. A wave's first
// lane needs it from the wave before. So each wave runs one chunk behind that one, and reads what
// it left in a relay. The block then meets at a barrier once a tick, not once a slot:
//
//            tick 0     tick 1     tick 2     tick 3     tick 4
//   wave 0   chunk 0    chunk 1    chunk 2
//   wave 1              chunk 0    chunk 1    chunk 2
//   seam                           chunk 0    chunk 1    chunk 2
//
// Beta is alpha with both the slots and the labels reversed. Steps and pairs count in that order.
#pragma once

#include "ctc/row.h"
#include "platform/hints.h"
#include "platform/wave.h"

namespace miops::ctc {

enum class Pass {
  kLossOnly,  // To the middle.
  kStore,     // To the middle, storing what flows into each label.
  kCombine,   // From the middle, turning what the other direction stored into occupancy.
};

// A chunk's loads are issued one chunk ahead. More slots would not fit in the registers.
template <class Real>
constexpr int kChunk = kFrameMultiple * sizeof(float) / sizeof(Real);

// What a wave needs for a slot beside its own labels' emissions.
template <class Real>
struct Relay {
  Scaled<Real> blank_emission, previous_label;
};

// Each wave has room for two chunks: the one that it reads, and the next, which is being written.
// The last wave hands its labels to one more, from which they go to the seam.
template <class Real, int kMaxPairs>
struct alignas(16) Relays {
  Relay<Real> at[kMaxPairs / kWave + 1][2][kChunk<Real>];

  MIOPS_DEVICE Relay<Real>* For(int wave, int chunk) { return at[wave][chunk & 1]; }
};

struct Span {
  bool backward;
  int tile;
  int first_chunk, chunks;
  int most_chunks;  // Among the spans that share this block's barriers.
};

template <class Real>
MIOPS_INLINE int ChunkCount(int frames) {
  return PaddedFrames(frames) / kChunk<Real>;
}

// Alpha takes the odd chunk.
MIOPS_INLINE int ChunksToMiddle(int chunks, bool backward) {
  return (chunks + (backward ? 0 : 1)) / 2;
}

// Walks through an array by slot, a chunk at a time, at one label or one column of emissions.
template <class T>
struct Cursor {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;

  T* current;
  int stride;  // From one step to the next. Negative for beta, and 0 to stay in place.

  MIOPS_DEVICE T& operator[](int step) const {
    // In bytes, an unrolled step's address is a single multiply-add.
    const int64_t offset = int64_t{stride} * (step * static_cast<int>(sizeof(T)));
    return *InGlobalMemory(reinterpret_cast<T*>(reinterpret_cast<Byte*>(current) + offset));
  }
  MIOPS_DEVICE void Advance(int steps) {
    current = &(*this)[steps];
    KeepInRegister(current);
    KeepInRegister(stride);
  }
};

template <class Real, Pass kPass>
class Sweep {
  using Value = Scaled<Real>;
  static constexpr int kSteps = kChunk<Real>;

 public:
  // `wave` counts within the `waves` that share this span.
  MIOPS_DEVICE Sweep(const Row<Real>& row, int row_chunks, Span span, int wave, int waves,
                     Posterior<Real> posterior)
      : span_(span), lane_(threadIdx.x % kWave), wave_(wave), posterior_(posterior) {
    if (kPass == Pass::kCombine) KeepInRegister(posterior_.inverse_mantissa);
    const int count = row.labels.count;
    const int first_pair = span.tile * waves * kWave;
    const int pair = first_pair + wave * kWave + lane_;
    busy_waves_ = Min((count - first_pair) / kWave + 1, waves);
    frontier_ = pair <= count ? row.Frontier(span.backward) + pair : nullptr;
    state_ = Pair<Real>::Start(pair == 0);
    const bool resumes = kPass == Pass::kCombine || span.first_chunk > 0;
    if (frontier_ && resumes) state_ = *frontier_;

    // Lanes past the last label run along on the blank's emissions, so a chunk has no branch.
    const bool has_label = pair < count;
    const int direction = span.backward ? -1 : 1;
    const int position = row.PositionOf(pair, span.backward);
    labels_differ_ = row.labels.Differ(position - direction, position);
    const int steps = row_chunks * kSteps;
    const int first_step = span.first_chunk * kSteps;
    const int64_t slot = span.backward ? steps - 1 - first_step : first_step;
    const Value* emissions = row.emissions + slot * row.columns;
    label_emissions_ = {emissions + row.ColumnAt(position), direction * row.columns};
    blank_emissions_ = {emissions + row.BlankColumn(), direction * row.columns};
    // Each of a wave's first lanes loads the relay of one step.
    const int relay_step = lane_ % kSteps;
    blank_emissions_.Advance(relay_step);
    mantissas_ = {&row.discard->mantissa, 0};
    exponents_ = {&row.discard->exponent, 0};
    if (kPass != Pass::kLossOnly && has_label) {
      mantissas_ = {row.occupancy + slot * count + position, direction * count};
      exponents_ = {row.exponents + slot * count + position, direction * count};
    }

    // A seam carries one tile's last label to the next tile. It is indexed by slot, since the two
    // directions are never on the same side of the middle.
    seam_ = row.seams + int64_t{span.tile} * steps + slot + direction * relay_step;
    seam_distance_ = steps;
    reads_seam_ = wave == 0 && span.tile > 0;
    writes_seam_ = first_pair + waves * kWave <= count;
  }

  // All of the block must call this.
  template <int kMaxPairs>
  MIOPS_DEVICE void Run(Relays<Real, kMaxPairs>& relays) {
    const int chunks = wave_ < busy_waves_ ? span_.chunks : 0;
    Loaded loaded{};
    if (chunks > 0) {
      loaded = Load(0);
      Publish(loaded, relays.For(wave_, 0));
    }
    __syncthreads();

    // Each wave after the first ends a tick later, and so does the seam.
    const int ticks = span_.most_chunks + busy_waves_ - (writes_seam_ ? 0 : 1);
    for (int tick = 0; tick < ticks; ++tick) {
      const int chunk = tick - wave_;
      if (0 <= chunk && chunk < chunks) {
        const Loaded upcoming = LoadAfter(chunk, /*is_last=*/chunk + 1 == chunks);
        Step(loaded, relays.For(wave_, chunk), relays.For(wave_ + 1, chunk));
        loaded = upcoming;
        Publish(loaded, relays.For(wave_, chunk + 1));
      }
      // The chunk that the last wave finished on the tick before.
      const int finished = tick - busy_waves_;
      if (writes_seam_ && wave_ == 0 && finished >= 0 && lane_ < kSteps) {
        seam_[SeamOffset(finished)] = relays.For(busy_waves_, finished)[lane_].previous_label;
      }
      __syncthreads();
    }
    if (frontier_) *frontier_ = state_;
  }

 private:
  // What a lane reads from global memory for a chunk.
  struct Loaded {
    Value emissions[kSteps];
    Relay<Real> relay;  // For the step that has this lane's number.
  };

  MIOPS_DEVICE int SeamOffset(int chunk) const {
    return (span_.backward ? -chunk : chunk) * kSteps;
  }

  MIOPS_DEVICE Loaded Load(int chunk) const {
    Loaded loaded;
    loaded.relay = {
        .blank_emission = blank_emissions_[0],
        .previous_label = reads_seam_ ? seam_[SeamOffset(chunk) - seam_distance_] : Value::Zero()};
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) loaded.emissions[k] = label_emissions_[k];
    return loaded;
  }

  // The last chunk loads itself again, which is cheaper than a branch.
  MIOPS_DEVICE Loaded LoadAfter(int chunk, bool is_last) {
    label_emissions_.Advance(is_last ? 0 : kSteps);
    blank_emissions_.Advance(is_last ? 0 : kSteps);
    return Load(is_last ? chunk : chunk + 1);
  }

  // Fills this wave's own relays, but for the previous labels that another wave will hand it.
  MIOPS_DEVICE void Publish(const Loaded& loaded, Relay<Real>* relays) const {
    if (lane_ < kSteps) relays[lane_].blank_emission = loaded.relay.blank_emission;
    if (lane_ < kSteps && wave_ == 0) relays[lane_].previous_label = loaded.relay.previous_label;
  }

  // Takes a chunk's steps, as one block of code that the compiler can overlap.
  MIOPS_DEVICE void Step(const Loaded& loaded, const Relay<Real>* incoming, Relay<Real>* outgoing) {
    Value own[kSteps];       // This direction's labels.
    Value opposite[kSteps];  // What the other direction found to flow into them.
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      if (kPass == Pass::kCombine) opposite[k] = {mantissas_[k], exponents_[k]};
    }
    SchedulingFence();
    Relay<Real> now = incoming[0];
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      // Read before the store below, which the compiler could not move it past.
      const Relay<Real> next = incoming[Min(k + 1, kSteps - 1)];
      const Value previous = Select(lane_ == 0, now.previous_label, ShuffleUp(state_.label, 1));
      if (lane_ == kWave - 1) outgoing[k].previous_label = state_.label;
      const Pair<Real> inflow = state_.Inflow(previous, labels_differ_);
      state_ = inflow.Emitting(now.blank_emission, loaded.emissions[k]);
      own[k] = state_.label;
      if (kPass == Pass::kStore) {
        mantissas_[k] = inflow.label.mantissa;
        exponents_[k] = inflow.label.exponent;
      }
      now = next;
    }
    state_ = state_.Normalised();
    SchedulingFence();
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      if (kPass == Pass::kCombine) mantissas_[k] = posterior_(own[k], opposite[k]);
    }
    if (kPass != Pass::kLossOnly) {
      mantissas_.Advance(kSteps);
      exponents_.Advance(kSteps);
    }
  }

  const Span span_;
  const int lane_, wave_;
  Posterior<Real> posterior_;
  int busy_waves_;  // Those that have a pair.
  bool labels_differ_, reads_seam_, writes_seam_;
  Pair<Real> state_;
  Pair<Real>* frontier_;  // This lane's pair in it. A lane past the last pair has none.
  Cursor<const Value> label_emissions_, blank_emissions_;
  Cursor<Real> mantissas_;
  Cursor<typename Value::Int> exponents_;
  Value* seam_;  // To the next tile. The previous tile's is `seam_distance_` before it.
  int seam_distance_;
};

}  // namespace miops::ctc
