// Cat on the GPU. The parts' addresses travel in the kernel's arguments, so a long list takes
// several launches. Most shapes go tile by tile, and many narrow parts column by column.
#include "cat/staged_tile.h"

namespace miops::cat {
namespace {

// From this many parts on, whole packs go by columns, with this many loads in flight for a thread.
constexpr int kManyParts = 32;
constexpr int kRowsPerThread = 4;

// Caps the registers, so that enough blocks overlap their barriers. Smaller units need more.
template <class Unit>
MIOPS_INLINE constexpr int ResidentBlocks() {
  if (sizeof(Unit) == 16) return 6;
  if (sizeof(Unit) > 1) return 5;
  return 4;
}

template <class Unit, Direction kDirection>
__global__ MIOPS_BOUNDS(kBlockThreads,
                        ResidentBlocks<Unit>()) void CopyKernel(MIOPS_ARGUMENTS Arguments a) {
  MIOPS_SHARED(Shared, shared);
  const Tile<Unit> tile(a, shared);
  if (tile.template CopyDirectly<kDirection>()) return;
  if constexpr (kDirection == Direction::kJoin) {
    tile.DescribePieces();
    __syncthreads();
    tile.LoadPieces();
    __syncthreads();
    tile.template CopyJoined<kDirection>([] {});
  } else {
    // Whole packs need many resident blocks, which leaves no registers to overlap the two.
    constexpr bool kOverlaps = sizeof(Unit) < 16;
    tile.template CopyJoined<kDirection>([&] {
      if (kOverlaps) tile.DescribePieces();
    });
    if (!kOverlaps) tile.DescribePieces();
    __syncthreads();
    tile.StorePieces();
  }
}

// With many narrow parts a tile has only a row or two of each, and describing them costs as much as
// copying them. If they are made of whole packs, a thread instead takes one column down several
// rows.
template <Direction kDirection>
__global__ __launch_bounds__(kBlockThreads) void ColumnKernel(MIOPS_ARGUMENTS Arguments a) {
  const int64_t thread = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  const int64_t row_group = a.width.Divide(thread);
  const int64_t column = thread - row_group * a.width.value;
  const int64_t row = row_group * kRowsPerThread;
  if (row >= a.rows) return;
  // A binary search for the part that holds the column.
  const auto* part = InArgumentMemory(a).parts;
  KeepInRegister(part);
  MIOPS_NO_UNROLL
  for (int count = a.count; count > 1; count -= count / 2) {
    if (part[count / 2].column <= column) part += count / 2;
  }
  const int64_t width = part[1].column - part->column;
  uint4* own =
      InGlobalMemory(static_cast<uint4*>(part->data)) + row * width + (column - part->column);
  uint4* joined = static_cast<uint4*>(a.joined) + row * a.pitch + column;
  const auto at = [&](bool in_joined, int i) {
    return reinterpret_cast<uint32_t*>(in_joined ? joined + i * a.pitch : own + i * width);
  };
  const int rows = static_cast<int>(Min<int64_t>(kRowsPerThread, a.rows - row));
  Words packs[kRowsPerThread];
  MIOPS_UNROLL
  for (int i = 0; i < kRowsPerThread; ++i) {
    packs[i] = LoadAligned<4>(at(kDirection == Direction::kSplit, Min(i, rows - 1)));
  }
  MIOPS_UNROLL
  for (int i = 0; i < kRowsPerThread; ++i) {
    if (i < rows) StoreAligned(at(kDirection == Direction::kJoin, i), packs[i]);
  }
}

void CopyByColumn(Device device, Direction direction, const Arguments& a) {
  const int64_t blocks = CeilDiv(CeilDiv(a.rows, kRowsPerThread) * a.width.value, kBlockThreads);
  if (direction == Direction::kJoin) {
    Launch<ColumnKernel<Direction::kJoin>>(device, blocks, kBlockThreads, a);
  } else {
    Launch<ColumnKernel<Direction::kSplit>>(device, blocks, kBlockThreads, a);
  }
}

template <class Unit>
void CopyParts(Device device, const Problem& p, const Part* parts, int count) {
  constexpr int64_t kBytes = sizeof(Unit);
  Arguments a{};
  for (int i = 0; i < count; ++i) {
    a.parts[i].data = parts[i].data;
    a.parts[i + 1].column = a.parts[i].column + parts[i].width / kBytes;
  }
  a.joined = p.joined + parts[0].column;
  a.pitch = p.width / kBytes;
  a.rows = p.rows;
  a.width = Divisor::Of(a.parts[count].column);
  a.count = count;
  if (kBytes == 16 && count >= kManyParts && a.rows >= kRowsPerThread) {
    return CopyByColumn(device, p.direction, a);
  }
  const int unused_units = Lead<kPackSize<Unit>>(static_cast<Unit*>(a.joined));
  const int64_t tiles = CeilDiv(unused_units + a.rows * a.width.value, Tile<Unit>::kUnits);
  if (p.direction == Direction::kJoin) {
    Launch<CopyKernel<Unit, Direction::kJoin>>(device, tiles, kBlockThreads, a);
  } else {
    Launch<CopyKernel<Unit, Direction::kSplit>>(device, tiles, kBlockThreads, a);
  }
}

// Shares the parts evenly among as few launches as can take them.
template <class Unit>
void CopyInUnits(Device device, const Problem& p) {
  const int64_t count = static_cast<int64_t>(p.parts.size());
  const int64_t launches = CeilDiv(count, kMaxParts);
  const int64_t per_launch = CeilDiv(count, launches);
  for (int64_t first = 0; first < count; first += per_launch) {
    CopyParts<Unit>(device, p, &p.parts[first], static_cast<int>(Min(per_launch, count - first)));
  }
}

}  // namespace

void Copy(Device device, const Problem& p) {
  // A power of two divides this if it divides every address and width.
  uintptr_t bits = reinterpret_cast<uintptr_t>(p.joined);
  for (const Part& part : p.parts) bits |= reinterpret_cast<uintptr_t>(part.data) | part.width;
  if (bits % 16 == 0) return CopyInUnits<uint4>(device, p);
  if (bits % 4 == 0) return CopyInUnits<uint32_t>(device, p);
  if (bits % 2 == 0) return CopyInUnits<uint16_t>(device, p);
  CopyInUnits<uint8_t>(device, p);
}

}  // namespace miops::cat
