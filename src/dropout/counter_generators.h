// Philox and Threefry (Salmon et al., 2011), which can draw for any index directly.
//
// A generator is made for one example. Draw(g) returns one bit, set if kept, for each of the kGroup
// elements from index g * kGroup on.
#pragma once

#include "dropout/dropout.h"

namespace miops::dropout {

// ceil(cutoff * 2^bits): how many of the uniform draws of that width lie below the cutoff.
template <class Word, class Real>
MIOPS_INLINE Word DrawsBelow(const Draws& draws, int64_t example, int bits) {
  const Real given = static_cast<const Real*>(draws.cutoffs)[example];
  const Real cutoff = Min(Real{1}, Max(Real{0}, given));  // NaN becomes 0.
  const Real scaled = cutoff * static_cast<Real>(Word{1} << bits);
  const Word floor = static_cast<Word>(scaled);
  return floor + (static_cast<Real>(floor) < scaled);
}

// Philox4x32-10.
class Philox {
  static constexpr int kUniformBits = 24;  // A float32's.

 public:
  static constexpr int kGroup = 4;

  MIOPS_INLINE Philox(const Draws& draws, int64_t example)
      : k0_(draws.keys[2 * example]),
        k1_(draws.keys[2 * example + 1]),
        dropped_(DrawsBelow<uint32_t, float>(draws, example, kUniformBits)) {}

  MIOPS_INLINE uint32_t Draw(uint64_t group) const {
    uint32_t a = static_cast<uint32_t>(group);
    uint32_t b = static_cast<uint32_t>(group >> 32);
    uint32_t c = 0;
    uint32_t d = 0;
    MIOPS_UNROLL
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t from_a = uint64_t{a} * 0xD2511F53u;
      const uint64_t from_c = uint64_t{c} * 0xCD9E8D57u;
      a = static_cast<uint32_t>(from_c >> 32) ^ b ^ (k0_ + round * 0x9E3779B9u);
      c = static_cast<uint32_t>(from_a >> 32) ^ d ^ (k1_ + round * 0xBB67AE85u);
      b = static_cast<uint32_t>(from_c);
      d = static_cast<uint32_t>(from_a);
    }
    return Keeps(a) | Keeps(b) << 1 | Keeps(c) << 2 | Keeps(d) << 3;
  }

 private:
  MIOPS_INLINE uint32_t Keeps(uint32_t word) const {
    return (word >> (32 - kUniformBits)) >= dropped_;
  }

  uint32_t k0_, k1_, dropped_;
};

// Threefry2x32-20, compared as jax.random.bernoulli does for a probability of type Real.
template <class Real>
class Threefry {
  using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;

 public:
  static constexpr int kGroup = 1;

  MIOPS_INLINE Threefry(const Draws& draws, int64_t example)
      : k0_(draws.keys[2 * example]),
        k1_(draws.keys[2 * example + 1]),
        unused_bits_(8 * sizeof(Word) - draws.uniform_bits),
        kept_(DrawsBelow<Word, Real>(draws, example, draws.uniform_bits)) {}

  MIOPS_INLINE uint32_t Draw(uint64_t index) const {
    const uint32_t keys[] = {k0_, k1_, k0_ ^ k1_ ^ 0x1BD11BDAu};
    const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32_t a = static_cast<uint32_t>(index >> 32) + k0_;
    uint32_t b = static_cast<uint32_t>(index) + k1_;
    MIOPS_UNROLL
    for (int round = 0; round < 20; ++round) {
      a = AddByMultiplying(a, b);
      b = RotateLeft(b, rotations[round % 8]) ^ a;
      if (round % 4 == 3) {
        const int injection = round / 4 + 1;
        a = AddByMultiplying(a, keys[injection % 3]);
        b = AddByMultiplying(b, keys[(injection + 1) % 3] + injection);
      }
    }
    // JAX makes a 64-bit word of the two halves, and a 32-bit word of their XOR.
    const auto word = static_cast<Word>(sizeof(Word) == 8 ? (uint64_t{a} << 32) | b : a ^ b);
    return (word >> unused_bits_) < kept_;
  }

 private:
  static MIOPS_INLINE uint32_t RotateLeft(uint32_t word, int bits) {
    return (word << bits) | (word >> (32 - bits));
  }

  uint32_t k0_, k1_;
  int unused_bits_;
  Word kept_;
};

// The keep bits of at least kCount elements, from the start of a group on.
template <int kCount, class Engine>
MIOPS_INLINE uint32_t KeepBitsOfGroups(const Engine& engine, uint64_t group) {
  constexpr int kGroups = CeilDiv(kCount, Engine::kGroup);
  uint32_t bits = 0;
  MIOPS_UNROLL
  for (int i = 0; i < kGroups; ++i) bits |= engine.Draw(group + i) << (i * Engine::kGroup);
  return bits;
}

// The keep bits of at least kCount elements, from any index on.
template <int kCount, class Engine>
MIOPS_INLINE uint32_t KeepBits(const Engine& engine, uint64_t index) {
  constexpr int kGroups = CeilDiv(kCount, Engine::kGroup);
  const uint64_t group = index / Engine::kGroup;
  const int skipped = index % Engine::kGroup;
  uint32_t bits = KeepBitsOfGroups<kCount>(engine, group);
  if (skipped + kCount > kGroups * Engine::kGroup) {
    bits |= engine.Draw(group + kGroups) << (kGroups * Engine::kGroup);
  }
  return bits >> skipped;
}

template <class T>
struct TypeTag {
  using Type = T;
};

// Calls `body` with a TypeTag of the generator.
template <class Body>
void DispatchEngine(const Draws& draws, Body body) {
  if (draws.generator == Generator::kPhilox) return body(TypeTag<Philox>{});
  if (draws.double_cutoffs) return body(TypeTag<Threefry<double>>{});
  body(TypeTag<Threefry<float>>{});
}

}  // namespace miops::dropout
