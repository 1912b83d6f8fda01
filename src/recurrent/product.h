// A block's product of a few rows with weights that stay in its registers:
//
//   sums[row, output] = sum over input of operand[row, input] weight[input, output]
//
// The inputs are split into `kParts`, each with threads of its own, and the caller adds up the
// parts. Both kinds of product have the same three functions:
//
//   Load       takes this thread's weights, in the order that prepare.hip has given them
//   Stage      puts a row in shared memory. Lane l of its kLanes has fours l, l + kLanes, ...
//   Multiply   calls output_of(row, part, first)(offset, sums) with outputs from first + offset on
//
// A barrier must come between the last two. No row has any effect on another.
#pragma once

#include "platform/matrix.h"
#include "platform/pack.h"
#include "recurrent/cells.h"

namespace miops::recurrent {

constexpr int kProductThreads = 256;
constexpr int kMostDepth = 32;  // See Partition::Depth.

using Four = Gates;

// How a product's weights are dealt out to its threads.
struct Partition {
  bool on_matrix_cores;
  int outputs, inputs, parts;

  // Without matrix cores, a thread has `OwnOutputs` by `OwnFours` fours of inputs.
  MIOPS_INLINE constexpr int OwnOutputs() const { return outputs * parts / kProductThreads; }
  MIOPS_INLINE constexpr int OwnFours() const { return inputs / parts / 4; }
  // With them, a wave has `OwnTiles` tiles of 16 outputs by `Depth` tiles of 16 inputs.
  MIOPS_INLINE constexpr int OwnTiles() const { return outputs / 16 * parts / 8; }
  MIOPS_INLINE constexpr int Depth() const { return inputs / parts / 16; }

  // How many times 16 bytes each thread loads. Each tile of outputs has its scales last.
  MIOPS_INLINE constexpr int Loads() const {
    return on_matrix_cores ? OwnTiles() * (Depth() + 1) : OwnOutputs() * OwnFours();
  }

  MIOPS_INLINE constexpr int PartOf(unsigned thread) const {
    return parts == 1 ? 0 : thread / (kProductThreads / parts);
  }
  MIOPS_INLINE constexpr int FirstOutputOf(unsigned thread) const {
    const unsigned in_part = thread % (kProductThreads / parts);
    return on_matrix_cores ? in_part / 32 * OwnTiles() * 16 + in_part % 32 / 4 * 2
                           : in_part * OwnOutputs();
  }
  // The first input of a thread's `i`th four.
  MIOPS_INLINE constexpr int InputOf(unsigned thread, int i) const {
    if (!on_matrix_cores) return (i * parts + PartOf(thread)) * 4;
    // Two tiles' fours lie side by side, so that one load brings both.
    return PartOf(thread) * Depth() * 16 + i / 2 * 32 + thread % 4 * 8 + i % 2 * 4;
  }
};

// In float32, with ordinary multiply-adds.
template <int kOutputCount, int kInputCount, int kPartCount, int kRows>
class PlainProduct {
 public:
  static constexpr int kOutputs = kOutputCount, kParts = kPartCount;
  static MIOPS_INLINE constexpr Partition Dealt() { return {false, kOutputs, kInputCount, kParts}; }

  struct Operand {
    Four rows[kRows][kInputCount / 4];
  };

  MIOPS_DEVICE void Load(const uint4* packed, Operand&) {
    MIOPS_UNROLL
    for (int i = 0; i < kOwn * kFours; ++i) {
      weights_[i / kFours][i % kFours] = BitCast<Four>(packed[i * kProductThreads + threadIdx.x]);
    }
  }

  template <int kLanes, int kCount>
  static MIOPS_DEVICE void Stage(Operand& operand, int row, int lane, const Four (&fours)[kCount]) {
    MIOPS_UNROLL
    for (int i = 0; i < kCount; ++i) operand.rows[row][i * kLanes + lane] = fours[i];
  }

  template <class OutputOf>
  MIOPS_DEVICE void Multiply(const Operand& operand, int rows, OutputOf output_of) const {
    constexpr int kChains = 4 / kOwn;  // Four independent sums hide the multiplier's latency.
    MIOPS_NO_UNROLL
    for (int row = 0; row < (kRows == 1 ? 1 : rows); ++row) {
      float chains[kOwn][kChains] = {};
      MIOPS_UNROLL
      for (int i = 0; i < kFours; ++i) {
        const Four four = operand.rows[row][Dealt().InputOf(threadIdx.x, i) / 4];
        MIOPS_UNROLL
        for (int j = 0; j < 4 * kOwn; ++j) {
          const int output = j % kOwn, k = j / kOwn;
          chains[output][k % kChains] += weights_[output][i].at[k] * four.at[k];
        }
      }
      float sums[kOwn] = {};
      MIOPS_UNROLL
      for (int j = 0; j < kOwn * kChains; ++j) sums[j % kOwn] += chains[j % kOwn][j / kOwn];
      output_of(row, Dealt().PartOf(threadIdx.x), Dealt().FirstOutputOf(threadIdx.x))(0, sums);
    }
  }

 private:
  static constexpr int kOwn = Dealt().OwnOutputs(), kFours = Dealt().OwnFours();

  Four weights_[kOwn][kFours];
};

// float16 has TF32's precision, but little range. So each row, and each output's weights, are
// multiplied by the power of two that brings their largest into [2^14, 2^15). A value loses
// precision only if it is 2^28 times smaller than that one. Infinities and NaNs stay as they are.
class Scale {
 public:
  // Magnitudes, which compare as integers, with NaN the largest.
  static MIOPS_DEVICE int Magnitude(float value) { return BitCast<int>(value) & 0x7fffffff; }

  MIOPS_DEVICE explicit Scale(int largest) : exponent_(Max(largest >> 23, 15) - 14) {}

  MIOPS_DEVICE float Inverse() const { return BitCast<float>(exponent_ << 23); }

  MIOPS_DEVICE uint2 ToFloat16(const Four& four) const {
    const float factor = BitCast<float>((254 - exponent_) << 23);
    float scaled[4];
    MIOPS_UNROLL
    for (int i = 0; i < 4; ++i) scaled[i] = four.at[i] * factor;
    return BitCast<uint2>(NarrowPack<Float16>(scaled));
  }

 private:
  int exponent_;  // Of the inverse, with float32's bias.
};

template <int kLoads>
struct SharedWeights {
  uint4 weights[kLoads][kProductThreads];
};
template <>
struct SharedWeights<0> {};

// On the matrix cores, with sums in float32. The weights are MultiplyTiles's A, whose rows g and
// g + 8 are neighbouring outputs, and eight of our rows are the columns of its B.
template <int kOutputCount, int kInputCount, int kPartCount, int kRows>
class MatrixProduct {
 public:
  static constexpr int kOutputs = kOutputCount, kParts = kPartCount;
  static MIOPS_INLINE constexpr Partition Dealt() { return {true, kOutputs, kInputCount, kParts}; }

  // Weights past 160 registers a thread stay in shared memory, beside the rows.
  static constexpr int kTiles = Dealt().OwnTiles(), kDepth = Dealt().Depth();
  static constexpr int kDepthInRegisters = Min(kDepth, 40 / kTiles);

  struct alignas(16) Operand : SharedWeights<kTiles*(kDepth - kDepthInRegisters)> {
    uint2 rows[kRows][kInputCount / 4 + 8];  // The padding puts neighbours in different banks.
    float inverse_scales[kRows];
  };

  MIOPS_DEVICE void Load(const uint4* packed, Operand& operand) {
    MIOPS_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      const uint4* own = packed + tile * (kDepth + 1) * kProductThreads + threadIdx.x;
      MIOPS_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        WeightsAt(*this, operand, tile, k) = own[k * kProductThreads];
      }
      inverse_scales_[tile][0] = BitCast<float>(own[kDepth * kProductThreads].x);
      inverse_scales_[tile][1] = BitCast<float>(own[kDepth * kProductThreads].y);
    }
  }

  // Every lane of a wave must call this.
  template <int kLanes, int kCount>
  static MIOPS_DEVICE void Stage(Operand& operand, int row, int lane, const Four (&fours)[kCount]) {
    // This passes over NaN, which needs no scale.
    float largest[4] = {};
    MIOPS_UNROLL
    for (int i = 0; i < 4 * kCount; ++i) {
      largest[i % 4] = ::fmaxf(largest[i % 4], ::fabsf(fours[i / 4].at[i % 4]));
    }
    const float own = ::fmaxf(::fmaxf(largest[0], largest[1]), ::fmaxf(largest[2], largest[3]));
    const Scale scale(LargestInLanes<kLanes>(Scale::Magnitude(own)));
    MIOPS_UNROLL
    for (int i = 0; i < kCount; ++i)
      operand.rows[row][i * kLanes + lane] = scale.ToFloat16(fours[i]);
    if (lane == 0) operand.inverse_scales[row] = scale.Inverse();
  }

  template <class OutputOf>
  MIOPS_DEVICE void Multiply(const Operand& operand, int rows, OutputOf output_of) const {
    constexpr int kChains = kTiles <= 2 ? 2 : 1;
    const unsigned thread = threadIdx.x;
    MIOPS_NO_UNROLL
    for (int first_row = 0; first_row < (kRows == 8 ? 8 : rows); first_row += 8) {
      const uint2* column =
          &operand.rows[first_row + thread % 32 / 4][Dealt().InputOf(thread, 0) / 4];
      float chains[kChains][kTiles][4] = {};
      MIOPS_UNROLL
      for (int k = 0; k < kDepth; k += 2) {
        const uint4 b = *reinterpret_cast<const uint4*>(column + Dealt().InputOf(0, k) / 4);
        MIOPS_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          MultiplyTiles(chains[0][tile], WeightsAt(*this, operand, tile, k), {b.x, b.y});
          MultiplyTiles(chains[kChains - 1][tile], WeightsAt(*this, operand, tile, k + 1),
                        {b.z, b.w});
        }
      }
      MIOPS_UNROLL
      for (int i = 0; i < 2; ++i) {
        const int row = first_row + thread % 4 * 2 + i;
        const float inverse_scale = operand.inverse_scales[row];
        const auto output = output_of(row, Dealt().PartOf(thread), Dealt().FirstOutputOf(thread));
        MIOPS_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          float sums[2];
          MIOPS_UNROLL
          for (int j = 0; j < 2; ++j) {
            float sum = chains[0][tile][2 * j + i];
            if (kChains == 2) sum += chains[kChains - 1][tile][2 * j + i];
            sums[j] = sum * inverse_scales_[tile][j] * inverse_scale;
          }
          output(tile * 16, sums);
        }
      }
    }
  }

 private:
  static_assert(kDepth <= kMostDepth);

  // No other thread touches them, so even those in shared memory need no barrier.
  template <class Self, class Memory>
  static MIOPS_DEVICE auto& WeightsAt(Self& self, Memory& operand, int tile, int k) {
    if constexpr (kDepthInRegisters < kDepth) {
      if (k >= kDepthInRegisters) {
        return operand.weights[(k - kDepthInRegisters) * kTiles + tile][threadIdx.x];
      }
    }
    return self.weights_[tile][k];
  }

  uint4 weights_[kTiles][kDepthInRegisters];
  float inverse_scales_[kTiles][2];
};

// A product's parts, in shared memory.
template <class Product, int kRows>
struct alignas(16) PartialSums {
  float at[Product::kParts][kRows][Product::kOutputs + 4];  // Padded against bank conflicts.

  // The argument for Multiply.
  MIOPS_DEVICE auto Outputs() {
    return [this](int row, int part, int first) {
      return [own = at[part][row] + first]<int kCount>(int offset, const float (&sums)[kCount]) {
        *reinterpret_cast<Pack<float, kCount>*>(own + offset) =
            Pack<float, kCount>::Of([&](int i) { return sums[i]; });
      };
    };
  }

  // The totals of `kCount` neighbouring outputs.
  template <int kCount>
  MIOPS_DEVICE Pack<float, kCount> Totals(int row, int first) const {
    using Sums = Pack<float, kCount>;
    Sums totals = *reinterpret_cast<const Sums*>(&at[0][row][first]);
    MIOPS_UNROLL
    for (int part = 1; part < Product::kParts; ++part) {
      const Sums sums = *reinterpret_cast<const Sums*>(&at[part][row][first]);
      totals = Sums::Of([&](int i) { return totals[i] + sums[i]; });
    }
    return totals;
  }
};

}  // namespace miops::recurrent
