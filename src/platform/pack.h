// Elements that a GPU thread moves with one instruction.
#pragma once

#include "platform/dtype.h"
#include "platform/gpu.h"

namespace miops {

template <class T>
constexpr int kPackSize = 16 / sizeof(T);

// Narrow elements are kept in 32-bit words. As an array of their own type, the compiler gives each
// a register, waits for every load in order to unpack it, and stores them one by one.
template <class T, int kSize>
struct alignas(Min<int>(sizeof(T) * kSize, 16)) Pack {
  static constexpr int kPerWord = sizeof(T) < 4 && sizeof(T) * kSize >= 4 ? 4 / sizeof(T) : 1;
  static constexpr int kWords = kSize / kPerWord;
  static constexpr int kBits = 8 * sizeof(T);
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;

  std::conditional_t<kPerWord == 1, T, uint32_t> words[kWords];

  // Where element i starts in its word.
  static MIOPS_DEVICE int ShiftOf(int i) { return i % kPerWord * kBits; }

  MIOPS_DEVICE T operator[](int i) const {
    if constexpr (kPerWord == 1) {
      return words[i];
    } else {
      return BitCast<T>(static_cast<Bits>(words[i / kPerWord] >> ShiftOf(i)));
    }
  }

  // Moves every element down by one, and puts `value` last.
  MIOPS_DEVICE void Push(T value) {
    MIOPS_UNROLL
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kPerWord == 1) {
        words[i] = i + 1 < kWords ? words[i + 1] : value;
      } else {
        const uint32_t above = i + 1 < kWords ? words[i + 1] : BitCast<Bits>(value);
        words[i] = (words[i] >> kBits) | (above << (32 - kBits));
      }
    }
  }

  // The pack of element(0), element(1), ..., called in that order.
  template <class Element>
  static MIOPS_DEVICE Pack Of(Element element) {
    Pack pack{};
    MIOPS_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if constexpr (kPerWord == 1) {
        pack.words[i] = element(i);
      } else {
        pack.words[i / kPerWord] |= uint32_t{BitCast<Bits>(T{element(i)})} << ShiftOf(i);
      }
    }
    return pack;
  }
};

template <class T, int kSize>
MIOPS_DEVICE Pack<T, kSize> NarrowPack(const RealOf<T> (&values)[kSize]) {
#if defined(__CUDA_ARCH__)
  // Converting a pair runs on a faster unit than converting one value.
  if constexpr (sizeof(T) == 2) {
    Pack<T, kSize> pack;
    MIOPS_UNROLL
    for (int i = 0; i < kSize; i += 2) {
      pack.words[i / 2] = std::is_same_v<T, Float16>
                              ? BitCast<uint32_t>(__floats2half2_rn(values[i], values[i + 1]))
                              : BitCast<uint32_t>(__floats2bfloat162_rn(values[i], values[i + 1]));
    }
    return pack;
  } else
#endif
    return Pack<T, kSize>::Of([&](int i) { return Narrow<T>(values[i]); });
}

// Whether the chip has one instruction that compares both halves of a word.
template <class T>
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
constexpr bool kComparesPairs = sizeof(T) == 2;
#else
constexpr bool kComparesPairs = false;
#endif

// Only with kComparesPairs.
template <class T, int kSize>
MIOPS_DEVICE Pack<T, kSize> ReplaceZeros(Pack<T, kSize> pack, [[maybe_unused]] T value) {
#if defined(__CUDA_ARCH__)
  const uint32_t both = BitCast<uint16_t>(value) * 0x10001u;
  MIOPS_UNROLL
  for (uint32_t& word : pack.words) {
    uint32_t zeros;  // All ones in each half that is 0 or -0.
    if constexpr (std::is_same_v<T, Float16>) {
      asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(zeros) : "r"(word), "r"(0));
    } else {
      asm("set.eq.u32.bf16x2 %0, %1, %2;" : "=r"(zeros) : "r"(word), "r"(0));
    }
    word = (word & ~zeros) | (both & zeros);
  }
#endif
  return pack;
}

// A pack's bytes as the vendor's vector type.
template <int kBytes>
struct Vectors {
  std::conditional_t<kBytes == 8, uint2, uint4> at[CeilDiv(kBytes, 16)];
};
template <>
struct Vectors<4> {
  uint32_t at[1];
};
template <>
struct Vectors<2> {
  uint16_t at[1];
};

template <int kSize, class T>
MIOPS_DEVICE Pack<T, kSize> LoadAligned(const T* from) {
  return BitCast<Pack<T, kSize>>(*reinterpret_cast<const Vectors<kSize * sizeof(T)>*>(from));
}

template <int kSize, class T>
MIOPS_DEVICE void StoreAligned(T* to, const Pack<T, kSize>& pack) {
  using Bytes = Vectors<kSize * sizeof(T)>;
  const Bytes bytes = BitCast<Bytes>(pack);
#if defined(__CUDA_ARCH__)
  // nvcc sometimes splits a plain assignment into four stores.
  if constexpr (sizeof(Bytes) <= 16) {
    if (__isGlobal(to)) return __stwb(reinterpret_cast<Bytes*>(to)->at, bytes.at[0]);
  }
#endif
  *reinterpret_cast<Bytes*>(to) = bytes;
}

// Loads elements [begin, end) of a pack at any address. The others are `fill`.
template <int kSize, class T>
MIOPS_DEVICE Pack<T, kSize> Load(const T* from, int begin, int end, T fill = {}) {
  if (begin <= 0 && end >= kSize && IsAligned(from, alignof(Pack<T, kSize>))) {
    return LoadAligned<kSize>(from);
  }
  return Pack<T, kSize>::Of([&](int i) {
    T value = fill;
    if (begin <= i && i < end) value = from[i];
    return value;
  });
}

// Stores elements [begin, end) of a pack at any address.
template <int kSize, class T>
MIOPS_DEVICE void Store(T* to, int begin, int end, const Pack<T, kSize>& pack) {
  if (begin <= 0 && end >= kSize && IsAligned(to, alignof(Pack<T, kSize>))) {
    return StoreAligned(to, pack);
  }
  MIOPS_UNROLL
  for (int i = 0; i < kSize; ++i) {
    if (begin <= i && i < end) to[i] = pack[i];
  }
}

// How many elements lie between the pack boundary at or before an address and that address.
template <int kSize, class T>
MIOPS_INLINE int Lead(const T* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % alignof(Pack<T, kSize>) / sizeof(T);
}

}  // namespace miops
