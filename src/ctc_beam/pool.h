// Chooses a frame's best candidates on the GPU, in shared memory.
//
// A candidate is compared only with the few that share a bucket with it: by its future, to learn if
// it is dominated, and then by its "grade", a coarse measure of its gap. Its place is the number of
// candidates of better grades, plus the better ones of its own.
//
// If a frame has more candidates than the pool holds, they come in batches, and the pool is cut
// down to the beam's size after each. That loses nothing: whatever pushed a candidate out can only
// be replaced by a better one.
#pragma once

#include "ctc_beam/chains.h"
#include "ctc_beam/gpu.h"
#include "platform/pack.h"

namespace miops::ctc_beam {

struct alignas(16) Candidate {
  uint64_t future;
  float gap;
  int serial;  // Counts candidates in the order that ties take.

  MIOPS_DEVICE bool IsBetterThan(const Candidate& other) const {
    return (gap > other.gap) | ((gap == other.gap) & (serial < other.serial));
  }
};

class Pool {
 public:
  // Takes the default beam's candidates in one batch.
  static constexpr int kCapacity = kMaxSharedBeam * (kMaxSharedBeam + 1);

  // All of the block must call this.
  MIOPS_DEVICE void Clear() {
    by_future_.Clear();
    if (ThreadAfresh() == 0) count_ = survivors_ = 0;
  }

  MIOPS_DEVICE void Add(const Candidate& candidate) {
    candidates_[atomicAdd(&count_, 1)] = candidate;
  }

  // Orders the best of those that reach the floor, for Kept, and returns how many reach it. The
  // next Add starts a new batch. All of the block must call this.
  MIOPS_DEVICE int KeepBest(float floor, int beam_size, bool compares_futures) {
    const int count = count_;
    const auto for_own = [&](auto body) {
      MIOPS_NO_UNROLL
      for (int index = threadIdx.x; index < count; index += kSearchThreads) {
        const Candidate self = candidates_[index];
        if (self.gap >= floor) body(self, index);
      }
    };

    ClearGrades();
    for_own([&](const Candidate& self, int index) {
      atomicAdd(&survivors_, 1);
      if (compares_futures) by_future_.Add(self.future, index);
    });
    __syncthreads();

    const int survivors = survivors_;
    for_own([&](const Candidate& self, int index) {
      const bool is_dominated = survivors > beam_size && IsDominated(self);
      const int grade = GradeOf(self.gap) + (is_dominated ? kGapGrades : 0);
      grades_[index] = static_cast<uint8_t>(grade);
      by_grade_.Add(grade, index);
      atomicAdd(&grade_counts_[grade], 1);
      atomicAdd(&octave_counts_[grade / kGradesPerOctave], 1);
    });
    __syncthreads();

    for_own([&](const Candidate& self, int index) {
      const int place = PlaceOf(self, grades_[index], beam_size);
      if (place < beam_size) kept_[place] = static_cast<int16_t>(index);
    });
    Clear();
    __syncthreads();
    return survivors;
  }

  // Puts the kept back, to meet another batch. All of the block must call this.
  MIOPS_DEVICE void Refill(int kept, int cut) {
    const bool has_one = static_cast<int>(threadIdx.x) < kept;
    const Candidate self = has_one ? Kept(threadIdx.x) : Candidate{};
    __syncthreads();
    if (has_one) Add(self);
    // Those that were cut still count, so that a pool that was crowded stays so.
    if (ThreadAfresh() == 0) survivors_ = cut;
    __syncthreads();
  }

  MIOPS_DEVICE Candidate Kept(int place) const { return candidates_[kept_[place]]; }

 private:
  static constexpr int kFutureBuckets = 256;
  static constexpr int kGradeBits = 4, kGradesPerOctave = 1 << kGradeBits;
  static constexpr int kGapGrades = 8 * kGradesPerOctave;
  static constexpr int kGrades = 2 * kGapGrades;  // The second half is for the dominated.
  static_assert(Max(kGrades, kFutureBuckets) <= kSearchThreads, "a thread clears one of each");

  // The leading bits of how far a gap is below the highest usual one. So grades are finest near the
  // best candidates, and still tell apart those that are hundreds behind.
  static MIOPS_DEVICE int GradeOf(float gap) {
    constexpr float kHighestUsualGap = 3;
    constexpr int kDroppedBits = std::numeric_limits<float>::digits - 1 - kGradeBits;
    const float below = Max(kHighestUsualGap - gap, 1.0f);
    return Min((BitCast<int>(below) - BitCast<int>(1.0f)) >> kDroppedBits, kGapGrades - 1);
  }

  MIOPS_DEVICE bool IsDominated(const Candidate& self) const {
    bool is_dominated = false;
    by_future_.ForEachIn(self.future, [&](int index) {
      const Candidate other = candidates_[index];
      is_dominated |= (other.future == self.future) & other.IsBetterThan(self);
    });
    return is_dominated;
  }

  // Stops counting once it is past the beam.
  MIOPS_DEVICE int PlaceOf(const Candidate& self, int grade, int beam_size) const {
    const int octave = grade / kGradesPerOctave;
    int place = SumOfFirst(octave_counts_, octave);
    if (place >= beam_size) return place;
    place += SumOfFirst(grade_counts_ + octave * kGradesPerOctave, grade % kGradesPerOctave);
    if (place >= beam_size) return place;
    by_grade_.ForEachIn(grade, [&](int index) { place += candidates_[index].IsBetterThan(self); });
    return place;
  }

  // Loading all of a short array, with no branch, is quicker than a loop that stops.
  static MIOPS_DEVICE int SumOfFirst(const int* counts, int how_many) {
    static_assert(kGrades / kGradesPerOctave == kGradesPerOctave, "both arrays are this long");
    const auto loaded = LoadAligned<kGradesPerOctave>(counts);
    int sum = 0;
    MIOPS_UNROLL
    for (int i = 0; i < kGradesPerOctave; ++i) sum += i < how_many ? loaded[i] : 0;
    return sum;
  }

  MIOPS_DEVICE void ClearGrades() {
    by_grade_.Clear();
    if (ThreadAfresh() < kGrades) grade_counts_[threadIdx.x] = 0;
    if (ThreadAfresh() < kGrades / kGradesPerOctave) octave_counts_[threadIdx.x] = 0;
  }

  Candidate candidates_[kCapacity];
  alignas(16) int grade_counts_[kGrades];
  alignas(16) int octave_counts_[kGrades / kGradesPerOctave];
  Chains<kFutureBuckets, kCapacity> by_future_;
  Chains<kGrades, kCapacity> by_grade_;
  uint8_t grades_[kCapacity];
  int16_t kept_[kMaxBeam];  // Indices, by place.
  int count_;
  int survivors_;  // Those of the frame that have reached the floor.
};

}  // namespace miops::ctc_beam
