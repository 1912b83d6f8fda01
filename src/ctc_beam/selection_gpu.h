// Chooses a frame's best candidates on the GPU, in shared memory. ranking.h has their order.
//
// A few candidates are all compared with each other. More go through a bucket sort. There each is
// compared only with those that share its merge key's bucket, to learn if it is dominated, and then
// with those in its bin of a histogram of the scores. Its slot is the number of candidates in
// better bins, plus the better ones in its own.
//
// If a frame has more candidates than fit, they come in batches, and are cut down to the beam's
// size after each. That loses nothing: whatever pushed a candidate out can only be
// replaced by a better one.
#pragma once

#include "ctc_beam/chains.h"
#include "ctc_beam/gpu.h"
#include "ctc_beam/ranking.h"
#include "platform/pack.h"

namespace miops::ctc_beam {

struct alignas(16) Candidate {
  uint64_t merge_key;
  int64_t rank;
};

class Selection {
 public:
  // Takes a narrow beam's candidates in one batch.
  static constexpr int kCapacity = kMaxSharedBeam * (kMaxSharedBeam + 1);

  // All of the block must call this.
  MIOPS_DEVICE void Clear() {
    by_merge_key_.Clear();
    if (ThreadAfresh() == 0) count_ = survivors_ = few_survivors_ = 0;
  }

  // Returns its index.
  MIOPS_DEVICE int Add(const Candidate& candidate) {
    const int index = atomicAdd(&count_, 1);
    candidates_[index] = candidate;
    return index;
  }

  // A batch of at most kSearchThreads candidates leaves room for the texts of its first few.
  static constexpr int kTexts =
      (kCapacity - kSearchThreads) * sizeof(Candidate) / sizeof(TextState);
  MIOPS_DEVICE TextState& TextAt(int index) {
    return reinterpret_cast<TextState*>(candidates_ + kSearchThreads)[index];
  }

  // Orders the best of those that reach the cutoff, for Kept, and returns how many reach it. The
  // next Add starts a new batch. All of the block must call this.
  MIOPS_DEVICE int KeepBest(float cutoff, int beam_size, bool merges, bool reserves_a_slot) {
    const int count = count_;
    if (count <= kFew && !reserves_a_slot) return KeepBestOfFew(count, cutoff, beam_size, merges);
    const auto for_own = [&](auto body) {
      MIOPS_NO_UNROLL
      for (int index = threadIdx.x; index < count; index += kSearchThreads) {
        const Candidate self = candidates_[index];
        if (self.rank <= Rank::Last(cutoff)) body(self, index);
      }
    };

    ClearHistogram();
    for_own([&](const Candidate& self, int index) {
      atomicAdd(&survivors_, 1);
      if (merges) by_merge_key_.Add(self.merge_key, index);
    });
    __syncthreads();

    const int survivors = survivors_;
    for_own([&](const Candidate& self, int index) {
      const bool is_dominated = survivors > beam_size && IsDominated(self);
      const int bin = BinOf(Rank::Score(self.rank)) + (is_dominated ? kScoreBins : 0);
      bins_[index] = static_cast<uint8_t>(bin);
      by_bin_.Add(bin, index);
      atomicAdd(&bin_counts_[bin], 1);
      atomicAdd(&octave_counts_[bin / kBinsPerOctave], 1);
      if (reserves_a_slot && Rank::CanFinish(self.rank))
        atomicMin(&reserved_rank_, static_cast<unsigned long long>(self.rank));
    });
    __syncthreads();

    int left_out = -1;  // The reserved candidate, if it is this thread's and has missed the beam.
    for_own([&](const Candidate& self, int index) {
      const int slot = SlotOf(self, bins_[index], beam_size);
      if (slot < beam_size) {
        kept_[slot] = static_cast<int16_t>(index);
      } else if (self.rank == static_cast<int64_t>(reserved_rank_)) {
        left_out = index;
      }
    });
    Clear();
    __syncthreads();
    if (reserves_a_slot) {
      if (left_out >= 0) kept_[beam_size - 1] = static_cast<int16_t>(left_out);
      __syncthreads();
    }
    return survivors;
  }

  // Puts the kept back, to meet another batch. All of the block must call this.
  MIOPS_DEVICE void PutBack(int kept, int cut) {
    const bool has_one = static_cast<int>(threadIdx.x) < kept;
    const Candidate self = has_one ? Kept(threadIdx.x) : Candidate{};
    __syncthreads();
    if (has_one) Add(self);
    // Those that were cut still count, so that a frame that was crowded stays so.
    if (ThreadAfresh() == 0) survivors_ = cut;
    __syncthreads();
  }

  MIOPS_DEVICE int IndexOfKept(int slot) const { return kept_[slot]; }
  MIOPS_DEVICE Candidate Kept(int slot) const { return candidates_[kept_[slot]]; }

  // Whether it went after all others. Only those of a crowded frame can.
  MIOPS_DEVICE bool IsKeptDominated(int slot) const { return bins_[kept_[slot]] >= kScoreBins; }

 private:
  static constexpr int kFew = 48;
  static constexpr int kMergeBuckets = 256;
  static constexpr int kBinBits = 4, kBinsPerOctave = 1 << kBinBits;
  static constexpr int kScoreBins = 8 * kBinsPerOctave;
  static constexpr int kBins = 2 * kScoreBins;  // The second half is for the dominated.
  static_assert(Max(kBins, kMergeBuckets) <= kSearchThreads, "a thread clears one of each");

  MIOPS_DEVICE int KeepBestOfFew(int count, float cutoff, int beam_size, bool merges) {
    const int own = threadIdx.x;
    const int64_t worst_rank = Rank::Last(cutoff);
    int64_t rank = Rank::kAfterAll;
    if (own < count) {
      const Candidate self = candidates_[own];
      bool is_dominated = false;
      if (merges && count + survivors_ > beam_size) {
        int survivors = survivors_;
        for (int i = 0; i < count; ++i) {
          const Candidate other = candidates_[i];
          survivors += other.rank <= worst_rank;
          is_dominated |= (other.merge_key == self.merge_key) & (other.rank < self.rank);
        }
        is_dominated &= survivors > beam_size;
      }
      if (self.rank <= worst_rank) rank = self.rank | (is_dominated ? Rank::kDominated : 0);
      if (self.rank <= worst_rank) atomicAdd(&few_survivors_, 1);
      ranks_of_few_[own] = rank;
      bins_[own] = is_dominated ? kScoreBins : 0;
    }
    const int earlier_survivors = survivors_;
    __syncthreads();

    const int survivors = earlier_survivors + few_survivors_;
    if (rank != Rank::kAfterAll) {
      int slot = 0;
      for (int i = 0; i < count; ++i) slot += ranks_of_few_[i] < rank;
      if (slot < beam_size) kept_[slot] = static_cast<int16_t>(own);
    }
    if (ThreadAfresh() == 0) count_ = survivors_ = 0;
    __syncthreads();
    if (ThreadAfresh() == 0) few_survivors_ = 0;
    return survivors;
  }

  // The leading bits of how far a relative score is below the highest usual one. So bins are finest
  // near the best candidates, and still tell apart those that are hundreds behind.
  static MIOPS_DEVICE int BinOf(float score) {
    constexpr float kHighestUsualScore = 3;
    constexpr int kDroppedBits = std::numeric_limits<float>::digits - 1 - kBinBits;
    const float below = Max(kHighestUsualScore - score, 1.0f);
    return Min((BitCast<int>(below) - BitCast<int>(1.0f)) >> kDroppedBits, kScoreBins - 1);
  }

  MIOPS_DEVICE bool IsDominated(const Candidate& self) const {
    bool is_dominated = false;
    by_merge_key_.ForEachIn(self.merge_key, [&](int index) {
      const Candidate other = candidates_[index];
      is_dominated |= (other.merge_key == self.merge_key) & (other.rank < self.rank);
    });
    return is_dominated;
  }

  // Stops counting once it is past the beam.
  MIOPS_DEVICE int SlotOf(const Candidate& self, int bin, int beam_size) const {
    const int octave = bin / kBinsPerOctave;
    int slot = SumOfFirst(octave_counts_, octave);
    if (slot >= beam_size) return slot;
    slot += SumOfFirst(bin_counts_ + octave * kBinsPerOctave, bin % kBinsPerOctave);
    if (slot >= beam_size) return slot;
    by_bin_.ForEachIn(bin, [&](int index) { slot += candidates_[index].rank < self.rank; });
    return slot;
  }

  // Loading all of a short array, with no branch, is quicker than a loop that stops.
  static MIOPS_DEVICE int SumOfFirst(const int* counts, int how_many) {
    static_assert(kBins / kBinsPerOctave == kBinsPerOctave, "both arrays are this long");
    const auto loaded = LoadAligned<kBinsPerOctave>(counts);
    int sum = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kBinsPerOctave; ++i) sum += i < how_many ? loaded[i] : 0;
    return sum;
  }

  MIOPS_DEVICE void ClearHistogram() {
    by_bin_.Clear();
    if (ThreadAfresh() < kBins) bin_counts_[threadIdx.x] = 0;
    if (ThreadAfresh() < kBins / kBinsPerOctave) octave_counts_[threadIdx.x] = 0;
    if (ThreadAfresh() == 0) reserved_rank_ = Rank::kAfterAll;
  }

  Candidate candidates_[kCapacity];
  alignas(16) int bin_counts_[kBins];
  alignas(16) int octave_counts_[kBins / kBinsPerOctave];
  Chains<kMergeBuckets, kCapacity> by_merge_key_;
  Chains<kBins, kCapacity> by_bin_;
  int64_t ranks_of_few_[kFew];
  int few_survivors_;
  uint8_t bins_[kCapacity];
  int16_t kept_[kMaxBeam];  // Indices, by slot.
  int count_;
  int survivors_;                     // Those of the frame that have reached the cutoff.
  unsigned long long reserved_rank_;  // The best that can finish. This type has atomicMin.
};

// A frame's best candidates, by their slot in the next beam.
struct Selected {
  Selection& selection;
  int survivors;    // Those that reached the cutoff, which may be more than the beam holds.
  int saved_texts;  // Extensions below this index in the selection have saved their text.

  MIOPS_DEVICE int SerialOf(int slot) const { return Rank::Serial(selection.Kept(slot).rank); }
  MIOPS_DEVICE bool IsDominated(int slot) const { return selection.IsKeptDominated(slot); }
  MIOPS_DEVICE bool HasText(int slot) const { return selection.IndexOfKept(slot) < saved_texts; }
  MIOPS_DEVICE const TextState& TextOf(int slot) const {
    return selection.TextAt(selection.IndexOfKept(slot));
  }
};

}  // namespace miops::ctc_beam
