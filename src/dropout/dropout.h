// Dropout. Whether an element is kept depends only on the key, the cutoff and the element's index
// in the whole, unsharded mask. The cutoff is the rate, or for Threefry the keep probability.
#pragma once

#include "elementwise/layout.h"
#include "elementwise/shard.h"
#include "platform/dtype.h"

namespace miops::dropout {

enum class Generator { kPhilox, kThreefry, kXorwow };

// The random draws for an array. Each example of a vmap has its own key and cutoff.
struct Draws {
  Generator generator;
  int uniform_bits;  // Of the uniform number that jax.random makes from a Threefry block.
  const uint32_t* keys;
  const void* cutoffs;
  bool double_cutoffs;
  int64_t size;
  Layout example_layout;
  Layout index_layout;  // Relative to the shard's first index.
  Shard shard;
};

struct ApplyProblem {
  Draws draws;
  DType dtype;
  const void* x;
  const void* scales;
  void* y;
};

struct MaskProblem {
  Draws draws;  // Over the bytes.
  int bits_per_byte;
  uint8_t* bytes;
};

// XORWOW is sequential, so its kernels walk the mask's indices and look up the local element.
struct XorwowProblem {
  Draws draws;
  int64_t examples, example_size;
  int64_t index_extent;  // From the shard's first index to just past its last.
  uint8_t* bytes;
};

// Each platform implements these.
void ComputeApply(Device device, const ApplyProblem& problem);
void ComputeMask(Device device, const MaskProblem& problem);
void ComputeXorwowMask(Device device, const XorwowProblem& problem);

// Elements from one on that share a key and have consecutive indices.
struct Run {
  int64_t example;  // An offset into the keys, cutoffs and scales.
  uint64_t index;
  int64_t length;
};

MIOPS_INLINE Run RunAt(const Draws& draws, int64_t element) {
  const Place example = draws.example_layout.Locate(element);
  const Place index = draws.index_layout.Locate(element);
  const bool continues = example.step == 0 && index.step == 1;
  return {.example = example.offset,
          .index = draws.shard.FirstIndex() + index.offset,
          .length = continues ? Min(example.run, index.run) : 1};
}

}  // namespace miops::dropout
