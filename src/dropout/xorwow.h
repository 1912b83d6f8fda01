// MIOpen's dropout stream: rocRAND's XORWOW, in 16,384 subsequences that lie 2^67 draws apart.
// Element i takes draw i / 16384 of subsequence i % 16384.
//
// The update of the five words is a linear map A over GF(2), so A^n equals the polynomial
// x^n modulo A's characteristic polynomial, evaluated at A. A jump of any length thus costs 160
// steps and 20 bytes of table, and the whole table fits in a kernel's arguments.
#pragma once

#include "dropout/dropout.h"

namespace miops::dropout {

constexpr int kSubsequenceBits = 14;
constexpr int kSubsequences = 1 << kSubsequenceBits;
constexpr int kOffsetBits = 64 - kSubsequenceBits;

// A state, or a polynomial of degree under 160 with its lowest coefficient first.
struct Bits160 {
  uint32_t words[5];

  MIOPS_INLINE void XorIf(bool condition, const Bits160& other) {
    MIOPS_UNROLL
    for (int i = 0; i < 5; ++i) words[i] ^= condition ? other.words[i] : 0;
  }
  MIOPS_INLINE bool Bit(int position) const { return HasBit(words[position / 32], position % 32); }
};

struct JumpTable {
  Bits160 offsets[kOffsetBits];            // 2^i draws.
  Bits160 subsequences[kSubsequenceBits];  // 2^i subsequences.
};

const JumpTable& Jumps();
// The jump that makes both of these.
Bits160 Product(const Bits160& a, const Bits160& b);

class Xorwow {
 public:
  // The generator whose next draw is for the element at `index`.
  MIOPS_INLINE Xorwow(const Draws& draws, int64_t example, uint64_t index, const JumpTable& jumps)
      : rate_(static_cast<const float*>(draws.cutoffs)[example]) {
    // rocRAND's way from a seed to a state.
    const uint32_t a = 1228688033u * (draws.keys[2 * example + 1] ^ 0x2c7f967fu);
    const uint32_t b = 2073658381u * (draws.keys[2 * example] ^ 0xa03697cbu);
    state_ = {{123456789 + a, 362436069 ^ a, 521288629 + b, 88675123 ^ b, 5783321 + a}};
    weyl_ = 6615241 + a + b + kWeylStep * static_cast<uint32_t>(index / kSubsequences);
    // The index's low bits count subsequences, and the others count draws.
    MIOPS_NO_UNROLL
    for (int bit = 0; index != 0; ++bit, index >>= 1) {
      if (index & 1) {
        Jump(bit < kSubsequenceBits ? jumps.subsequences[bit]
                                    : jumps.offsets[bit - kSubsequenceBits]);
      }
    }
  }

  MIOPS_INLINE void Jump(const Bits160& polynomial) {
    Bits160 sum{};
    MIOPS_NO_UNROLL
    for (uint32_t coefficients : polynomial.words) {
      MIOPS_UNROLL
      for (int bit = 0; bit < 32; ++bit) {
        sum.XorIf(HasBit(coefficients, bit), state_);
        Step();
      }
    }
    state_ = sum;
  }

  // Draws for one element, and moves to the element 16,384 further on.
  MIOPS_INLINE bool KeepsNext() {
    Step();
    const bool keeps = KeepsWith(state_.words[4]);
    weyl_ += kWeylStep;
    return keeps;
  }

  // What the next draw would decide, if its step made this word.
  MIOPS_INLINE bool KeepsWith(uint32_t word) const {
    const uint32_t draw = word + weyl_ + kWeylStep;
    const float uniform = static_cast<float>(draw) * 0x1p-32f + 0x1p-32f;  // In (0, 1].
    return uniform > rate_;
  }

  // A step drops the state's oldest word, and adds this one.
  static MIOPS_INLINE uint32_t NextWord(uint32_t oldest, uint32_t newest) {
    const uint32_t t = oldest ^ (oldest >> 2);
    return newest ^ (newest << 4) ^ t ^ (t << 1);
  }

  MIOPS_INLINE const Bits160& state() const { return state_; }

 private:
  static constexpr uint32_t kWeylStep = 362437;

  MIOPS_INLINE void Step() {
    const uint32_t* x = state_.words;
    state_ = {{x[1], x[2], x[3], x[4], NextWord(x[0], x[4])}};
  }

  Bits160 state_;
  uint32_t weyl_;
  float rate_;
};

// Fills the shard's elements among those `first`, `first` + 16384, ... before `end`, which count
// from the shard's first index.
MIOPS_INLINE void FillColumn(const XorwowProblem& p, int64_t example, Xorwow& engine, int64_t first,
                             int64_t end) {
  uint8_t* bytes = p.bytes + example * p.example_size;
  const bool is_dense = p.index_extent == p.example_size;
  for (int64_t index = first; index < end; index += kSubsequences) {
    const bool keep = engine.KeepsNext();
    const int64_t element = is_dense ? index : p.draws.shard.LocalElement(index);
    if (element >= 0) bytes[element] = keep;
  }
}

}  // namespace miops::dropout
