// Cat through shared memory, for any widths.
//
// A block takes a contiguous tile of the joined matrix. Each part's share of that tile, its piece,
// is contiguous in the part as well. So both sides move aligned 16-byte packs whatever the widths
// are, and only shared memory sees the interleaving, in units of the largest size that divides
// every width and address. Splitting is the same in reverse.
//
// Here three parts have widths 3, 1 and 4, and the tile and its pieces are in capitals:
//
//   joined   a a a b C C C C      part a   a a a A A A A A a
//            A A A B C C C C      part b   b B b
//            A A a b c c c c      part c   C C C C C C C C c c c c
//
// A thread takes aligned packs of the pieces, and walks through each unit by unit. In the tile, the
// units of a piece are neighbours until a row of the part ends, and then there is a gap.
#pragma once

#include "cat/cat.h"
#include "cat/run.h"
#include "platform/hints.h"

namespace miops::cat {

// What fits in a kernel's arguments, and no more than a block has threads.
constexpr int kMaxParts = 224;
// A piece can end in a partial pack on each side. Stopping 32 packs short of a whole round lets 16
// pieces do so for free.
constexpr int kTilePacks = kBlockThreads * kPacksPerThread - 32;

// Sizes and positions count units from here on.
struct Arguments {
  void* joined;   // At this launch's first column.
  int64_t pitch;  // The width of all the parts, in every launch.
  int64_t rows;
  Divisor width;  // Of this launch's parts together.
  int count;
  struct {
    void* data;
    int64_t column;
  } parts[kMaxParts + 1];  // The entry after the last has the column at which that one ends.
};

// Where a piece is in its part. `first` is the aligned address at or before its first unit.
struct alignas(16) Source {
  void* first;
  int first_pack;                        // Its place in the block's list of packs.
  short lead;                            // Units from `first` to the piece.
  bool can_read_before, can_read_after;  // Whether the rest of an end pack is in the part.
};

// Where a piece is in the tile.
struct alignas(16) Piece {
  short size;
  short position;   // Of the first unit.
  short first_run;  // Units before the first row ends.
  short width;
  short gap;            // From the end of one row to the start of the next.
  uint16_t row_starts;  // Bit k is set if k is a multiple of the width.
  float inverse_width;
};

struct Shared {
  uint4 tile[kTilePacks];
  Source sources[kMaxParts];
  Piece pieces[kMaxParts];
  int first_packs[kMaxParts];  // As in `sources`, but dense, for searching.
};

template <class Unit>
class Tile {
  static constexpr int kSize = kPackSize<Unit>;
  using UnitPack = Pack<Unit, kSize>;

 public:
  static constexpr int kUnits = kTilePacks * kSize;

  MIOPS_DEVICE Tile(const Arguments& a, Shared& shared) : a_(a), shared_(shared) {
    // Tiles start where the joined address is aligned, so the first may begin with unused units.
    origin_ = int64_t{blockIdx.x} * kUnits - Lead<kSize>(Joined());
    first_ = Max<int64_t>(origin_, 0);
    size_ = static_cast<int>(Min(origin_ + kUnits, a.rows * a.width.value) - first_);
    row_ = a.width.Divide(first_);
    column_ = first_ - row_ * a.width.value;
    first_part_ = 0;
    pieces_ = a.count;
    if (column_ + size_ <= a.width.value) {
      first_part_ = PartAt(column_);
      const bool has_one_piece = column_ + size_ <= a.parts[first_part_ + 1].column;
      pieces_ = has_one_piece ? 1 : PartAt(column_ + size_ - 1) - first_part_ + 1;
    }
  }

  // Most tiles of wide parts lie within one row of one or two parts, and need no staging.
  template <Direction kDirection>
  MIOPS_DEVICE bool CopyDirectly() const {
    if (pieces_ > 2 || column_ + size_ > a_.width.value) return false;
    MIOPS_NO_UNROLL
    for (int part = first_part_; part < first_part_ + pieces_; ++part) {
      const int64_t left = Max(column_, a_.parts[part].column);
      const int size = static_cast<int>(Min(column_ + size_, a_.parts[part + 1].column) - left);
      Unit* joined = Joined() + row_ * a_.pitch + left;
      Unit* own = PartData(part) + row_ * PartWidth(part) + (left - a_.parts[part].column);
      if constexpr (kDirection == Direction::kJoin) {
        CopyRun(joined, own, size);
      } else {
        CopyRun(own, joined, size);
      }
    }
    return true;
  }

  // Thread i writes the Piece and the Source of the tile's piece i.
  MIOPS_DEVICE void DescribePieces() const {
    if (static_cast<int>(threadIdx.x) >= pieces_) return;
    // Read as arguments, different entries would be fetched for one lane at a time.
    const auto* part = a_.parts + first_part_ + threadIdx.x;
    KeepInRegister(part);
    Unit* data = static_cast<Unit*>(part->data);
    const int64_t left = part->column;
    const int64_t width = part[1].column - left;
    // The first unit after the tile.
    const int64_t end_row = a_.width.Divide(first_ + size_);
    const int64_t end_column = first_ + size_ - end_row * a_.width.value;
    // The piece is [begin, end) of the part.
    const int64_t begin = row_ * width + Clamp<int64_t>(column_ - left, 0, width);
    const int64_t end = end_row * width + Clamp<int64_t>(end_column - left, 0, width);
    // A part that lies wholly before the tile's first column enters the tile in the next row.
    const bool starts_next_row = column_ >= left + width;
    const int64_t column = starts_next_row ? left : Max(column_, left);
    const int64_t position =
        first_ - origin_ + column - column_ + (starts_next_row ? a_.width.value : 0);

    // Anything longer than the tile acts as the tile's length does.
    const auto shorten = [](int64_t units) {
      return static_cast<short>(Min<int64_t>(units, kUnits));
    };
    uint32_t row_starts = 0;
    MIOPS_NO_UNROLL
    for (int unit = 0; unit < kSize; unit += shorten(width)) row_starts |= 1u << unit;
    shared_.pieces[threadIdx.x] = {.size = shorten(end - begin),
                                   .position = shorten(position),
                                   .first_run = shorten(left + width - column),
                                   .width = shorten(width),
                                   .gap = shorten(a_.width.value - width),
                                   .row_starts = static_cast<uint16_t>(row_starts),
                                   .inverse_width = FastDivide(1.0f, shorten(width))};

    // The earlier pieces are the tile's units in the columns before `left`, so no scan is needed.
    const int64_t earlier = (end_row - row_) * left + Min(end_column, left) - Min(column_, left);
    const int first_pack = PacksBound(static_cast<int>(earlier), threadIdx.x);
    const int lead = Lead<kSize>(data + begin);
    shared_.first_packs[threadIdx.x] = first_pack;
    shared_.sources[threadIdx.x] = {.first = data + begin - lead,
                                    .first_pack = first_pack,
                                    .lead = static_cast<short>(lead),
                                    .can_read_before = begin >= lead,
                                    .can_read_after = end + kSize <= a_.rows * width};
  }

  // From the parts to shared memory.
  MIOPS_DEVICE void LoadPieces() const {
    ForEachRound([&](const Item(&items)[kPacksPerThread]) {
      UnitPack packs[kPacksPerThread];
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        const Item& item = items[i];
        packs[i] = {};
        if (item.Exists()) {
          // A whole pack is one load, so take the neighbouring units too if the part has them.
          const int begin = item.source.can_read_before ? 0 : -item.unit;
          const int end = item.source.can_read_after ? kSize : item.remaining;
          packs[i] = Load<kSize>(item.data, begin, end);
        }
      }
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        if (!items[i].Exists()) continue;
        Walk walk(*this, items[i]);
        MIOPS_UNROLL
        for (int k = 0; k < kSize; ++k) {
          Unit* staged = walk.Next(k);
          if (walk.Has(k)) *staged = packs[i][k];
        }
      }
    });
  }

  // From shared memory to the parts.
  MIOPS_DEVICE void StorePieces() const {
    ForEachRound([&](const Item(&items)[kPacksPerThread]) {
      MIOPS_UNROLL
      for (const Item& item : items) {
        if (!item.Exists()) continue;
        Walk walk(*this, item);
        const auto next_unit = [&](int k) {
          const Unit* staged = walk.Next(k);
          Unit unit{};
          if (walk.Has(k)) unit = *staged;
          return unit;
        };
        Store(item.data, -item.unit, item.remaining, UnitPack::Of(next_unit));
      }
    });
  }

  // Between shared memory and the joined matrix. `meanwhile` runs while the loads are in flight.
  template <Direction kDirection, class Work>
  MIOPS_DEVICE void CopyJoined(Work meanwhile) const {
    if (size_ == kUnits && (a_.pitch == a_.width.value || a_.rows == 1)) {
      return CopyWholeTile<kDirection>(meanwhile);
    }
    meanwhile();
    // The tile is cut short, or other launches' parts lie between its rows.
    for (int i = threadIdx.x; i < size_; i += kBlockThreads) {
      const int64_t row = a_.width.Divide(first_ + i);
      Unit& joined = Joined()[first_ + i + row * (a_.pitch - a_.width.value)];
      Unit& staged = *Staged(static_cast<int>(first_ - origin_) + i);
      if constexpr (kDirection == Direction::kJoin) {
        joined = staged;
      } else {
        staged = joined;
      }
    }
  }

 private:
  // One aligned pack of a piece.
  struct Item {
    int piece;
    Source source;
    Unit* data;
    int unit;       // The pack's first. It counts from the piece's first, so it may be negative.
    int remaining;  // Units from the pack's start to the piece's end.

    // How many of the pack's units lie before the piece.
    MIOPS_DEVICE int Skipped() const { return Max(-unit, 0); }
    // The list of packs has spare places, which hold nothing of their piece.
    MIOPS_DEVICE bool Exists() const { return Skipped() < remaining; }
  };

  // Follows the units of a pack through the tile.
  class Walk {
   public:
    MIOPS_DEVICE Walk(const Tile& tile, const Item& item) : tile_(tile) {
      const Piece piece = tile.shared_.pieces[item.piece];
      // The quotient is exact: the half keeps it further from an integer than its rounding error.
      const float rows = (item.unit - piece.first_run + 0.5f) * piece.inverse_width;
      const int rows_before = rows < 0 ? 0 : 1 + static_cast<int>(rows);
      const int until_next_row = piece.first_run + rows_before * piece.width - item.unit;
      row_starts_ = uint32_t{piece.row_starts} << Min(until_next_row, kSize);
      const uint32_t before_end = LowBits(Min(item.remaining, kSize));
      const uint32_t before_start = LowBits(item.Skipped());
      in_piece_ = before_end & ~before_start;
      position_ = (piece.position + item.unit + rows_before * piece.gap) * sizeof(Unit);
      gap_ = piece.gap * sizeof(Unit);
    }

    // Whether the pack's unit k belongs to the piece.
    MIOPS_DEVICE bool Has(int k) const { return kSize == 1 || HasBit(in_piece_, k); }

    // Where that unit is staged. Call this for k = 0, 1, 2 and so on, in order.
    MIOPS_DEVICE Unit* Next(int k) {
      if (k > 0 && HasBit(row_starts_, k)) position_ += gap_;
      return tile_.StagedByte(position_ + k * static_cast<int>(sizeof(Unit)));
    }

   private:
    const Tile& tile_;
    uint32_t row_starts_, in_piece_;  // Each has a bit for each unit of the pack.
    int position_, gap_;              // In bytes.
  };

  // Packs are permuted within each 128 bytes. Otherwise the rows of a narrow part would often all
  // fall in one bank of shared memory.
  MIOPS_DEVICE Unit* StagedByte(int byte) const {
    // Bits 4 to 6 number the pack within its 128 bytes, and bits 7 to 9 choose the permutation.
    const int permuted = byte ^ ((byte >> 3) & 0b111'0000);
    return reinterpret_cast<Unit*>(reinterpret_cast<char*>(shared_.tile) + permuted);
  }
  MIOPS_DEVICE Unit* Staged(int unit) const { return StagedByte(unit * sizeof(Unit)); }
  MIOPS_DEVICE Unit* Joined() const { return static_cast<Unit*>(a_.joined); }
  MIOPS_DEVICE Unit* PartData(int part) const { return static_cast<Unit*>(a_.parts[part].data); }
  MIOPS_DEVICE int64_t PartWidth(int part) const {
    return a_.parts[part + 1].column - a_.parts[part].column;
  }

  // The part that holds a column, by binary search. The arguments are slow to read at first, so the
  // search starts where equal widths would put it.
  MIOPS_DEVICE int PartAt(int64_t column) const {
    const int guess = static_cast<int>(a_.width.Divide(column * a_.count));
    int part = Max(guess - 2, 0);
    int end = Min(guess + 2, a_.count);
    if (column < a_.parts[part].column) part = 0;
    if (column >= a_.parts[end].column) end = a_.count;
    MIOPS_NO_UNROLL
    for (int count = end - part; count > 1; count -= count / 2) {
      if (a_.parts[part + count / 2].column <= column) part += count / 2;
    }
    return part;
  }

  // Room for the packs of `pieces` pieces that have `units` units in all.
  static MIOPS_DEVICE int PacksBound(int units, int pieces) {
    return kSize == 1 ? units : units / kSize + 2 * pieces;
  }

  // Calls `visit` on this thread's packs, a round of a few at a time, so that their loads overlap.
  template <class Visit>
  MIOPS_DEVICE void ForEachRound(Visit visit) const {
    MIOPS_NO_UNROLL
    for (int first = threadIdx.x; first < PacksBound(size_, pieces_);
         first += kBlockThreads * kPacksPerThread) {
      // Binary searches for the last piece that starts at or before each pack.
      Item items[kPacksPerThread] = {};
      MIOPS_NO_UNROLL
      for (unsigned count = pieces_; count > 1; count -= count / 2) {
        MIOPS_UNROLL
        for (int i = 0; i < kPacksPerThread; ++i) {
          const int middle = items[i].piece + count / 2;
          if (shared_.first_packs[middle] <= first + i * kBlockThreads) items[i].piece = middle;
        }
      }
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        Item& item = items[i];
        item.source = shared_.sources[item.piece];
        const int offset = (first + i * kBlockThreads - item.source.first_pack) * kSize;
        item.data = InGlobalMemory(static_cast<Unit*>(item.source.first)) + offset;
        item.unit = offset - item.source.lead;
        item.remaining = shared_.pieces[item.piece].size - item.unit;
      }
      visit(items);
    }
  }

  template <Direction kDirection, class Work>
  MIOPS_DEVICE void CopyWholeTile(Work meanwhile) const {
    constexpr bool kJoins = kDirection == Direction::kJoin;
    Unit* joined = Joined() + origin_;
    UnitPack packs[kPacksPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      const int unit = Min(PackOffset<Unit>(i), kUnits - kSize);
      packs[i] = LoadAligned<kSize>(kJoins ? Staged(unit) : joined + unit);
    }
    meanwhile();
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      const int unit = PackOffset<Unit>(i);
      if (unit < kUnits) StoreAligned(kJoins ? joined + unit : Staged(unit), packs[i]);
    }
  }

  const Arguments& a_;
  Shared& shared_;
  // These two count through this launch's columns, row after row.
  int64_t origin_;  // The unit that is staged first, which is negative if some places are unused.
  int64_t first_;   // The tile's first real unit,
  int64_t row_, column_;  // and where that lies.
  int size_, first_part_, pieces_;
};

}  // namespace miops::cat
