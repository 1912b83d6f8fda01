// XORWOW's masks on the CPU.
#include <algorithm>

#include "dropout/xorwow.h"
#include "platform/threads.h"

namespace miops::dropout {
namespace {

constexpr int kXorwowColumns = 64;  // One cache line of the mask.

// The mask is a matrix with a column for each subsequence. A task takes a few columns of one
// example.
void DrawByColumns(Device device, const XorwowProblem& p) {
  // Rows of the mask are a power of two apart, so only a few fit in the cache at once.
  constexpr int64_t kIndicesAtOnce = 8 * kSubsequences;
  const JumpTable& jumps = Jumps();
  const int64_t columns = Min<int64_t>(p.index_extent, kSubsequences);
  const int64_t tasks_per_example = CeilDiv(columns, kXorwowColumns);
  RunTasks(device, p.examples * tasks_per_example, [&](int64_t task) {
    const int64_t example = task / tasks_per_example;
    const int64_t offset = p.draws.example_layout.Locate(example * p.example_size).offset;
    const int64_t first = task % tasks_per_example * kXorwowColumns;
    std::vector<Xorwow> engines;
    for (int64_t column = first; column < Min(columns, first + kXorwowColumns); ++column) {
      const uint64_t index = p.draws.shard.FirstIndex() + column;
      if (column == first || index % kSubsequences == 0) {
        engines.emplace_back(p.draws, offset, index, jumps);
      } else {
        // One jump from the column before, instead of one for each bit of the index.
        engines.push_back(engines.back());
        engines.back().Jump(jumps.subsequences[0]);
      }
    }
    for (int64_t start = 0; start < p.index_extent; start += kIndicesAtOnce) {
      const int64_t end = Min(start + kIndicesAtOnce, p.index_extent);
      for (size_t i = 0; i < engines.size(); ++i) {
        // No byte of the mask can alias this copy, so it stays in registers.
        Xorwow engine = engines[i];
        FillColumn(p, example, engine, start + first + i, end);
        engines[i] = engine;
      }
    }
  });
}

// The first draws of every subsequence, for several examples at once.
//
// A jump's polynomial picks some of the next 160 words to add up. The sums for each four of those
// are tabulated, so a draw takes 40 look-ups in place of 160 steps.
class FirstDraws {
 public:
  static constexpr int kExamples = 16;  // Two vectors.

  struct Words {
    uint32_t of_example[kExamples];

    void operator^=(const Words& other) {
      for (int i = 0; i < kExamples; ++i) of_example[i] ^= other.of_example[i];
    }
  };

  explicit FirstDraws(const std::vector<Xorwow>& engines) {
    Words words[5 + 160] = {};  // The state, and then the word of each step.
    for (size_t i = 0; i < engines.size(); ++i) {
      for (int k = 0; k < 5; ++k) words[k].of_example[i] = engines[i].state().words[k];
    }
    for (int k = 0; k < 160; ++k) {
      for (int i = 0; i < kExamples; ++i) {
        words[k + 5].of_example[i] =
            Xorwow::NextWord(words[k].of_example[i], words[k + 4].of_example[i]);
      }
    }
    for (int digit = 0; digit < kDigits; ++digit) {
      Words* sums = sums_[digit];
      sums[0] = {};
      for (int bit = 0; bit < 4; ++bit) {
        for (int lower = 0; lower < (1 << bit); ++lower) {
          Words sum = sums[lower];
          sum ^= words[5 + 4 * digit + bit];
          sums[(1 << bit) + lower] = sum;
        }
      }
    }
  }

  // The word that the first step makes after this jump.
  Words After(const Bits160& jump) const {
    Words sum{};
    for (int digit = 0; digit < kDigits; ++digit) {
      sum ^= sums_[digit][(jump.words[digit / 8] >> (digit % 8 * 4)) & 0xf];
    }
    return sum;
  }

 private:
  static constexpr int kDigits = 160 / 4;  // Of a polynomial, in hexadecimal.

  Words sums_[kDigits][16];
};

// For whole examples that take at most one draw from each subsequence.
void DrawByExamples(Device device, const XorwowProblem& p) {
  constexpr int kExamples = FirstDraws::kExamples;
  const JumpTable& jumps = Jumps();
  std::vector<Bits160> jump_to_column = {{{1}}};
  while (std::ssize(jump_to_column) < p.example_size) {
    jump_to_column.push_back(Product(jump_to_column.back(), jumps.subsequences[0]));
  }
  const int64_t examples_per_task = kExamples * ItemsPerTask(kExamples * (p.example_size + 160));
  ParallelFor(device, p.examples, examples_per_task, [&](int64_t first, int64_t end) {
    std::vector<Xorwow> engines;
    for (; first < end; first += kExamples) {
      engines.clear();
      for (int64_t example = first; example < Min(end, first + kExamples); ++example) {
        const int64_t offset = p.draws.example_layout.Locate(example * p.example_size).offset;
        engines.emplace_back(p.draws, offset, 0, jumps);
      }
      const FirstDraws draws(engines);
      for (int64_t column = 0; column < p.example_size; ++column) {
        const FirstDraws::Words words = draws.After(jump_to_column[column]);
        uint8_t* byte = p.bytes + first * p.example_size + column;
        for (size_t i = 0; i < engines.size(); ++i) {
          byte[i * p.example_size] = engines[i].KeepsWith(words.of_example[i]);
        }
      }
    }
  });
}

}  // namespace

void ComputeXorwowMask(Device device, const XorwowProblem& p) {
  // Fewer would not repay the work of finding each column's jump.
  constexpr int kManyExamples = 8;
  const bool are_whole = p.index_extent == p.example_size && p.draws.shard.FirstIndex() == 0;
  if (are_whole && p.example_size <= kSubsequences && p.examples >= kManyExamples) {
    DrawByExamples(device, p);
  } else {
    DrawByColumns(device, p);
  }
}

}  // namespace miops::dropout
