#include "dropout/xorwow.h"

namespace miops::dropout {
namespace {

// The word update's characteristic polynomial, without its leading x^160. Berlekamp-Massey on any
// one bit of the state gives it.
constexpr Bits160 kCharacteristic = {{0x00060001, 0x08610030, 0x00062121, 0x0f3c0035, 0x00000f0e}};

// Products are modulo the characteristic polynomial.
Bits160 TimesX(const Bits160& polynomial) {
  Bits160 product;
  uint32_t carry = 0;
  for (int i = 0; i < 5; ++i) {
    product.words[i] = (polynomial.words[i] << 1) | carry;
    carry = polynomial.words[i] >> 31;
  }
  product.XorIf(carry != 0, kCharacteristic);
  return product;
}

}  // namespace

// By Horner's rule.
Bits160 Product(const Bits160& a, const Bits160& b) {
  Bits160 product{};
  for (int bit = 159; bit >= 0; --bit) {
    product = TimesX(product);
    product.XorIf(a.Bit(bit), b);
  }
  return product;
}

const JumpTable& Jumps() {
  static const JumpTable table = [] {
    constexpr int kSpacingBits = 67;  // Subsequences lie 2^67 draws apart.
    JumpTable jumps;
    Bits160 power = {{2}};  // x, which is one step.
    for (int bit = 0; bit < kSpacingBits + kSubsequenceBits; ++bit) {
      if (bit < kOffsetBits) jumps.offsets[bit] = power;
      if (bit >= kSpacingBits) jumps.subsequences[bit - kSpacingBits] = power;
      power = Product(power, power);
    }
    return jumps;
  }();
  return table;
}

}  // namespace miops::dropout
