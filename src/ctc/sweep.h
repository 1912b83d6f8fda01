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

#include "ctc/cursor.h"
#include "ctc/row.h"
#include "platform/pack.h"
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

template <class Real, Pass kPass>
class Sweep {
  using Value = Scaled<Real>;
  static constexpr int kSteps = kChunk<Real>;
  // A lane stores its exponents in packs, each in the order of its own steps.
  static constexpr int kPerPack = kPackSize<typename Value::Int>;
  static constexpr int kPacks = kSteps / kPerPack;
  using Exponents = Pack<typename Value::Int, kPerPack>;

 public:
  // `wave` counts within the `waves` that share this span.
  MIOPS_DEVICE Sweep(const Row<Real>& row, int row_chunks, Span span, int wave, int waves,
                     Posterior<Real> posterior)
      : lane_(threadIdx.x % kWave), wave_(wave), posterior_(posterior) {
    if (kPass == Pass::kCombine) KeepInRegister(posterior_.inverse_mantissa);
    const int count = row.labels.count, steps = row_chunks * kSteps;
    const int first_pair = span.tile * waves * kWave;
    const int pair = first_pair + wave * kWave + lane_;
    busy_waves_ = Min((count - first_pair) / kWave + 1, waves);
    frontier_ = pair <= count ? row.Frontier(span.backward) + pair : nullptr;
    state_ = Pair<Real>::Start(pair == 0);
    const bool resumes = kPass == Pass::kCombine || span.first_chunk > 0;
    if (frontier_ && resumes) state_ = *frontier_;
    ChooseChunks(span, first_pair + wave * kWave, /*spare_steps=*/steps - count);

    // Lanes past the last label run along on the blank's emissions, so a chunk has no branch.
    has_label_ = pair < count;
    const int direction = span.backward ? -1 : 1;
    const int position = row.PositionOf(pair, span.backward);
    labels_differ_ = row.labels.Differ(position - direction, position);
    const int first_step = (span.first_chunk + begin_) * kSteps;
    const int64_t slot = span.backward ? steps - 1 - first_step : first_step;
    const Value* emissions = row.emissions + slot * row.columns;
    label_emissions_ = {emissions + row.ColumnAt(position), direction * row.columns};
    blank_emissions_ = {emissions + row.BlankColumn(), direction * row.columns};
    // Each of a wave's first lanes loads the relay of one step.
    const int relay_step = lane_ % kSteps;
    blank_emissions_.Advance(relay_step);
    if (kPass != Pass::kLossOnly) {
      auto* packs = reinterpret_cast<Exponents*>(row.exponents - Lead<kPerPack>(row.exponents));
      mantissas_ = {row.occupancy + slot * count + position, direction * count};
      exponents_ = {packs + slot / kPerPack * count + position, direction * count};
      ComputeNow(mantissas_.stride);
      ComputeNow(exponents_.stride);
    }

    ComputeNow(label_emissions_.stride);

    // A seam carries one tile's last label to the next tile. It is indexed by slot, since the two
    // directions are never on the same side of the middle.
    Value* seam = row.seams + int64_t{span.tile} * steps + slot + direction * relay_step;
    seam_in_ = {seam - steps, direction};
    seam_out_ = {seam, direction};
    reads_seam_ = wave == 0 && span.tile > 0;
    const bool has_next_tile = first_pair + waves * kWave <= count;
    writes_seam_ = has_next_tile && wave == 0 && lane_ < kSteps;
    // Each wave after the first ends a tick later, and so does the seam.
    ticks_ = span.most_chunks + busy_waves_ - (has_next_tile ? 0 : 1);
  }

  // All of the block must call this.
  template <int kMaxPairs>
  MIOPS_DEVICE void Run(Relays<Real, kMaxPairs>& relays) {
    // The next wave goes on reading these when this one has ended, or has nothing to do.
    if (lane_ < kSteps) {
      relays.For(wave_ + 1, 0)[lane_].previous_label = Value::Zero();
      relays.For(wave_ + 1, 1)[lane_].previous_label = Value::Zero();
    }
    Loaded loaded{};
    if (begin_ < end_) {
      loaded = Load();
      Publish(loaded, relays.For(wave_, begin_));
    }
    __syncthreads();

    int end_of_ticks = ticks_ - wave_;
    int first_seam_chunk = writes_seam_ ? begin_ + busy_waves_ : end_of_ticks;
    KeepInRegister(end_of_ticks);
    KeepInRegister(first_seam_chunk);
    KeepInRegister(lane_);
    KeepInRegister(begin_);
    KeepInRegister(end_);
    MIOPS_NO_UNROLL
    for (int chunk = -wave_; chunk < end_of_ticks; ++chunk) {
      if (begin_ <= chunk && chunk < end_) {
        const Loaded upcoming = LoadAfter(/*is_last=*/chunk + 1 == end_);
        Step(loaded, relays.For(wave_, chunk), relays.For(wave_ + 1, chunk));
        loaded = upcoming;
        Publish(loaded, relays.For(wave_, chunk + 1));
      }
      if (chunk >= first_seam_chunk) {
        // Of the chunk that the last wave finished on the tick before.
        seam_out_[0] = relays.For(busy_waves_, chunk - busy_waves_)[lane_].previous_label;
        seam_out_.Advance(kSteps);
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

  // A wave takes only the chunks on which it touches the band. Before them its states are zero.
  // After them no path that it holds can finish, so the stale labels that it leaves do no harm.
  MIOPS_DEVICE void ChooseChunks(Span span, int first_pair, int spare_steps) {
    // The other direction's waves are cut elsewhere, and must find all that they read.
    constexpr int kMargin = kPass == Pass::kStore ? kWave + kSteps : 0;
    const int first_step = first_pair - kMargin;
    const int last_step = first_pair + kWave + spare_steps + kMargin;
    const int chunks = wave_ < busy_waves_ ? span.chunks : 0;
    begin_ = Max(0, first_step / kSteps - span.first_chunk);
    end_ = Min(chunks, last_step / kSteps + 1 - span.first_chunk);
  }

  MIOPS_DEVICE Loaded Load() const {
    Loaded loaded;
    loaded.relay = {.blank_emission = blank_emissions_[0],
                    .previous_label = reads_seam_ ? seam_in_[0] : Value::Zero()};
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) loaded.emissions[k] = label_emissions_[k];
    return loaded;
  }

  // The last chunk loads itself again, which is cheaper than a branch.
  MIOPS_DEVICE Loaded LoadAfter(bool is_last) {
    label_emissions_.Advance(is_last ? 0 : kSteps);
    blank_emissions_.Advance(is_last ? 0 : kSteps);
    seam_in_.Advance(is_last ? 0 : kSteps);
    return Load();
  }

  // Fills this wave's own relays, but for the previous labels that another wave will hand it.
  MIOPS_DEVICE void Publish(const Loaded& loaded, Relay<Real>* relays) const {
    if (lane_ < kSteps) relays[lane_].blank_emission = loaded.relay.blank_emission;
    if (lane_ < kSteps && wave_ == 0) relays[lane_].previous_label = loaded.relay.previous_label;
  }

  // What flows into this lane's label on each step of a chunk.
  struct Inflows {
    Real mantissas[kSteps];
    Exponents exponents[kPacks];
  };

  // Takes a chunk's steps, as one block of code that the compiler can overlap. A test of
  // `has_label_` around more than one access would become a branch, and cut that block up.
  MIOPS_DEVICE void Step(const Loaded& loaded, const Relay<Real>* incoming, Relay<Real>* outgoing) {
    Value labels[kSteps];
    Inflows opposite;
    Exponents pack;
    MIOPS_UNROLL
    for (int k = 0; k < kSteps; ++k) {
      if (kPass == Pass::kCombine) LoadInflow(k, opposite);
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
      labels[k] = state_.label;
      if (kPass == Pass::kStore) StoreInflow(k, inflow.label, pack);
      now = next;
    }
    state_ = state_.Normalised();
    if (kPass == Pass::kCombine) {
      SchedulingFence();
      MIOPS_UNROLL
      for (int k = 0; k < kSteps; ++k) StoreOccupancy(k, labels[k], opposite);
    }
    if (kPass != Pass::kLossOnly) {
      mantissas_.Advance(kSteps);
      exponents_.Advance(kPacks);
    }
  }

  static MIOPS_DEVICE bool EndsPack(int step) { return step % kPerPack == kPerPack - 1; }

  MIOPS_DEVICE void StoreInflow(int step, Value inflow, Exponents& pack) const {
    if (has_label_) mantissas_[step] = inflow.mantissa;
    pack.words[step % kPerPack] = inflow.exponent;
    if (has_label_ && EndsPack(step)) StoreAligned(exponents_[step / kPerPack].words, pack);
  }

  MIOPS_DEVICE void LoadInflow(int step, Inflows& opposite) const {
    if (!has_label_) return;
    opposite.mantissas[step] = mantissas_[step];
    const int pack = step / kPerPack;
    if (EndsPack(step)) opposite.exponents[pack] = LoadAligned<kPerPack>(exponents_[pack].words);
  }

  MIOPS_DEVICE void StoreOccupancy(int step, Value label, const Inflows& opposite) const {
    const auto exponent = opposite.exponents[step / kPerPack][kPerPack - 1 - step % kPerPack];
    const Real occupancy = posterior_(label, {opposite.mantissas[step], exponent});
    if (has_label_) mantissas_[step] = occupancy;
  }

  int lane_;
  const int wave_;
  Posterior<Real> posterior_;
  int busy_waves_;  // Those that have a pair.
  int ticks_;
  int begin_, end_;  // Of this wave's chunks, counted from the span's first.
  bool has_label_, labels_differ_, reads_seam_, writes_seam_;
  Pair<Real> state_;
  Pair<Real>* frontier_;  // This lane's pair in it. A lane past the last pair has none.
  Cursor<const Value> label_emissions_, blank_emissions_;
  Cursor<Real> mantissas_;
  Cursor<Exponents> exponents_;
  Cursor<Value> seam_in_, seam_out_;
};

}  // namespace miops::ctc
