#include "dropout/xorwow.h"

namespace miops::dropout {
namespace {

// The word update's characteristic polynomial, without its leading x^160. Berlekamp-Massey on any
// one bit of the state gives it.
constexpr Bits160 kCharacteristic = {{0x00060001, 0x08610030, 0x00062121, 0x0f3c0035, 0x00000f0e}};

Bits160 Square(const Bits160& polynomial) {
  Bits160 square{};
  for (int bit = 159; bit >= 0; --bit) {
    const bool overflows = square.Bit(159);
    for (int i = 4; i >= 0; --i)
      square.words[i] = square.words[i] << 1 | (i && square.Bit(32 * i - 1));
    square.XorIf(overflows, kCharacteristic);
    square.XorIf(polynomial.Bit(bit), polynomial);
  }
  return square;
}

}  // namespace

const JumpTable& Jumps() {
  static const JumpTable table = [] {
    constexpr int kSpacingBits = 67;
    JumpTable jumps;
    Bits160 power = {{2}};  // x, which is one step.
    for (int bit = 0; bit < kSpacingBits + kSubsequenceBits; ++bit, power = Square(power)) {
      if (bit < kOffsetBits) jumps.offsets[bit] = power;
      if (bit >= kSpacingBits) jumps.subsequences[bit - kSpacingBits] = power;
    }
    return jumps;
  }();
  return table;
}

}  // namespace miops::dropout
