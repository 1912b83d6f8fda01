// Cat on the CPU. A task is a rectangle of the joined matrix that fits in the cache, and it copies
// one part's share at a time, so that narrow parts get a tight loop of fixed-size moves.
#include <algorithm>

#include "cat/cat.h"
#include "platform/threads.h"

namespace miops::cat {
namespace {

constexpr int64_t kTaskBytes = 128 << 10;

struct Side {
  char* data;
  int64_t pitch;
};

// Copies rows of kMove to 2 * kMove bytes as two moves, which may overlap.
template <int kMove>
void CopyNarrowRows(Side to, Side from, int64_t rows, int64_t width) {
  for (int64_t row = 0; row < rows; ++row, to.data += to.pitch, from.data += from.pitch) {
    memcpy(to.data, from.data, kMove);
    if (width > kMove) memcpy(to.data + width - kMove, from.data + width - kMove, kMove);
  }
}

void CopyRows(Side to, Side from, int64_t rows, int64_t width) {
  if (width < 2) return CopyNarrowRows<1>(to, from, rows, width);
  if (width < 4) return CopyNarrowRows<2>(to, from, rows, width);
  if (width < 8) return CopyNarrowRows<4>(to, from, rows, width);
  if (width < 16) return CopyNarrowRows<8>(to, from, rows, width);
  if (width <= 32) return CopyNarrowRows<16>(to, from, rows, width);
  for (int64_t row = 0; row < rows; ++row) {
    memcpy(to.data + row * to.pitch, from.data + row * from.pitch, width);
  }
}

void CopyRectangle(const Problem& p, int64_t row, int64_t rows, int64_t left, int64_t right) {
  auto part = std::partition_point(p.parts.begin(), p.parts.end(),
                                   [&](const Part& x) { return x.column + x.width <= left; });
  for (; part != p.parts.end() && part->column < right; ++part) {
    const int64_t column = Max(left, part->column);
    const int64_t width = Min(right, part->column + part->width) - column;
    const Side joined{p.joined + row * p.width + column, p.width};
    const Side own{part->data + row * part->width + (column - part->column), part->width};
    if (p.direction == Direction::kJoin) {
      CopyRows(joined, own, rows, width);
    } else {
      CopyRows(own, joined, rows, width);
    }
  }
}

// Copies the rows of parts that are kWidths Words wide. With all sizes known, the compiler moves
// many rows at a time.
template <class Word, int... kWidths>
void CopyColumns(Device device, const Problem& p) {
  static constexpr int kParts = sizeof...(kWidths), kRowWords = (kWidths + ...);
  static constexpr int kPartWords[] = {kWidths...};
  constexpr int64_t kBytes = sizeof(Word);
  ParallelFor(device, p.rows, kTaskBytes / p.width, [&](int64_t first, int64_t end) {
    char* const joined = p.joined;
    char* parts[kParts];
    for (int i = 0; i < kParts; ++i) parts[i] = p.parts[i].data;
    const auto for_each_word = [&](auto move) {
      MIOPS_INDEPENDENT_ITERATIONS
      for (int64_t row = first; row < end; ++row) {
        int64_t in_joined = row * kRowWords;
#pragma GCC unroll 8
        for (int i = 0; i < kParts; ++i) {
#pragma GCC unroll 3
          for (int word = 0; word < kPartWords[i]; ++word) {
            move(joined + in_joined++ * kBytes, parts[i] + (row * kPartWords[i] + word) * kBytes);
          }
        }
      }
    };
    if (p.direction == Direction::kJoin) {
      for_each_word([](char* whole, char* part) { memcpy(whole, part, sizeof(Word)); });
    } else {
      for_each_word([](char* whole, char* part) { memcpy(part, whole, sizeof(Word)); });
    }
  });
}

template <class Word, int... kWidths>
bool CopyIfWidthsAre(Device device, const Problem& p) {
  constexpr int64_t kBytes[] = {kWidths * sizeof(Word)...};
  const bool match = std::ranges::equal(p.parts, kBytes, {}, &Part::width);
  if (match) CopyColumns<Word, kWidths...>(device, p);
  return match;
}

// Returns false unless the parts have one of these widths. Longer rows gain nothing here.
template <class Word>
bool CopyIfColumnsOf(Device device, const Problem& p) {
  return CopyIfWidthsAre<Word, 1, 1>(device, p) || CopyIfWidthsAre<Word, 1, 1, 1>(device, p) ||
         CopyIfWidthsAre<Word, 1, 1, 1, 1>(device, p) ||
         CopyIfWidthsAre<Word, 1, 1, 1, 1, 1, 1, 1, 1>(device, p) ||
         CopyIfWidthsAre<Word, 1, 2>(device, p) || CopyIfWidthsAre<Word, 2, 1>(device, p) ||
         CopyIfWidthsAre<Word, 1, 3>(device, p) || CopyIfWidthsAre<Word, 3, 1>(device, p);
}

}  // namespace

void Copy(Device device, const Problem& p) {
  if (p.direction == Direction::kJoin) {
    PreferHugePages(p.joined, p.rows * p.width);
  } else {
    for (const Part& part : p.parts) PreferHugePages(part.data, p.rows * part.width);
  }
  if (CopyIfColumnsOf<uint64_t>(device, p) || CopyIfColumnsOf<uint32_t>(device, p) ||
      CopyIfColumnsOf<uint16_t>(device, p) || CopyIfColumnsOf<uint8_t>(device, p)) {
    return;
  }
  const int64_t task_rows = Max<int64_t>(1, kTaskBytes / p.width);
  const int64_t tasks_across = CeilDiv(p.width, kTaskBytes);
  RunTasks(device, CeilDiv(p.rows, task_rows) * tasks_across, [&](int64_t task) {
    const int64_t row = task / tasks_across * task_rows;
    const int64_t left = task % tasks_across * kTaskBytes;
    CopyRectangle(p, row, Min(task_rows, p.rows - row), left, Min(p.width, left + kTaskBytes));
  });
}

}  // namespace miops::cat
