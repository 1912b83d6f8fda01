// Cat on the GPU, through shared memory.
//
// A block takes a contiguous tile of the joined matrix. Each part's share of that tile, its piece,
// is contiguous in the part as well. So both sides move aligned 16-byte packs whatever the widths
// are, and only shared memory sees the interleaving, in units of the largest size that divides
// every width and address. Splitting is the same in reverse.
#include "cat/cat.h"
#include "elementwise/tile.h"

namespace miops::cat {
namespace {

// What fits in a kernel's arguments, and no more than a block has threads.
constexpr int kMaxParts = 224;
// A piece can end in a partial pack on each side. The gap to a whole number of rounds lets 16
// pieces do so for free.
constexpr int kTilePacks = kBlockThreads * kPacksPerThread - 32;

// Sizes and positions count units from here on.
struct Arguments {
  void* joined;  // At this launch's first column.
  int64_t pitch;
  int64_t rows;
  Divisor width;  // Of this launch's parts together.
  int count;
  void* parts[kMaxParts];
  int64_t columns[kMaxParts + 1];
};

struct alignas(16) Unit16 {
  uint32_t words[4];
};

struct alignas(16) Piece {
  void* packs;  // The aligned address at or before its first unit.
  short lead;   // Units from there to the first.
  short size;
  short position;   // Of the first unit in the tile.
  short first_run;  // Units before the first row ends.
  short width;
  short gap;  // From the end of one row to the start of the next, in the tile.
  bool can_read_before, can_read_after;  // Whether the rest of an end pack is in the part.
  float inverse_width;
};

struct Shared {
  Unit16 tile[kTilePacks];
  Piece pieces[kMaxParts];
  short first_packs[kMaxParts + 1];  // Each piece's place in the block's list of packs.
};

template <class Unit>
class Tile {
  static constexpr int kSize = kPackSize<Unit>;
  using UnitPack = Pack<Unit, kSize>;

 public:
  static constexpr int kUnits = kTilePacks * kSize;

  // Tiles start where the joined address is aligned, so the first has `lead` unused units.
  static MIOPS_INLINE int Lead(const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % 16 / sizeof(Unit);
  }

  MIOPS_DEVICE Tile(const Arguments& a, Shared& shared) : a_(a), shared_(shared) {
    origin_ = int64_t{blockIdx.x} * kUnits - Lead(a.joined);
    first_ = Max<int64_t>(origin_, 0);
    size_ = static_cast<int>(Min(origin_ + kUnits, a.rows * a.width.value) - first_);
    row_ = a.width.Divide(first_);
    column_ = first_ - row_ * a.width.value;
    first_part_ = 0;
    pieces_ = a.count;
    if (column_ + size_ <= a.width.value) {
      first_part_ = PartAt(column_);
      pieces_ = PartAt(column_ + size_ - 1) - first_part_ + 1;
    }
  }

  // Most tiles of wide parts lie within one row of one part, and need no staging.
  template <Direction kDirection>
  MIOPS_DEVICE bool CopyDirectly() const {
    if (pieces_ != 1 || size_ != kUnits || column_ + size_ > a_.width.value) return false;
    Unit* joined = static_cast<Unit*>(a_.joined) + row_ * a_.pitch + column_;
    Unit* part =
        PartData(first_part_) + row_ * PartWidth(first_part_) + (column_ - a_.columns[first_part_]);
    if (!IsAligned(joined, 16) || !IsAligned(part, 16)) return false;
    kDirection == Direction::kJoin ? CopyPacks(joined, part, 0, kUnits)
                                   : CopyPacks(part, joined, 0, kUnits);
    return true;
  }

  MIOPS_DEVICE void DescribePieces() const {
    if (static_cast<int>(threadIdx.x) >= pieces_) return;
    const int part = first_part_ + threadIdx.x;
    const int64_t left = a_.columns[part];
    const int64_t width = PartWidth(part);
    const int64_t last_row = a_.width.Divide(first_ + size_);
    const int64_t last_column = first_ + size_ - last_row * a_.width.value;
    const int64_t begin = row_ * width + Clamp<int64_t>(column_ - left, 0, width);
    const int64_t end = last_row * width + Clamp<int64_t>(last_column - left, 0, width);
    const bool starts_next_row = column_ >= left + width;
    const int64_t column = starts_next_row ? left : Max(column_, left);
    const int64_t position =
        first_ - origin_ + column - column_ + (starts_next_row ? a_.width.value : 0);
    // Anything longer than the tile acts as the tile's length does.
    const auto shorten = [](int64_t units) {
      return static_cast<short>(Min<int64_t>(units, kUnits));
    };
    const int lead = Lead(PartData(part) + begin);
    shared_.pieces[threadIdx.x] = {PartData(part) + begin - lead,
                                   static_cast<short>(lead),
                                   shorten(end - begin),
                                   shorten(position),
                                   shorten(left + width - column),
                                   shorten(width),
                                   shorten(a_.width.value - width),
                                   begin >= lead,
                                   end + kSize <= a_.rows * width,
                                   FastDivide(1.0f, shorten(width))};
    // The units of the pieces before this one have a closed form, so no scan is needed.
    const int64_t before = (last_row - row_) * left + Min(last_column, left) - Min(column_, left);
    shared_.first_packs[threadIdx.x] = PacksBound(static_cast<int>(before), threadIdx.x);
  }

  MIOPS_DEVICE void LoadPieces() const {
    for (int base = threadIdx.x; base < PacksBound(size_, pieces_);
         base += kBlockThreads * kPacksPerThread) {
      Item items[kPacksPerThread];
      UnitPack packs[kPacksPerThread];
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        items[i] = FindItem(base + i * kBlockThreads);
        const Piece& piece = shared_.pieces[items[i].piece];
        const int unit = items[i].unit;
        if (!Overlaps(piece, unit)) continue;
        const Unit* from = static_cast<const Unit*>(piece.packs) + piece.lead + unit;
        if ((unit >= 0 || piece.can_read_before) &&
            (unit + kSize <= piece.size || piece.can_read_after)) {
          packs[i] = LoadAligned<kSize>(from);
        } else {
          MIOPS_UNROLL
          for (int k = 0; k < kSize; ++k) packs[i].at[k] = Has(piece, unit + k) ? from[k] : Unit{};
        }
      }
      MIOPS_UNROLL
      for (int i = 0; i < kPacksPerThread; ++i) {
        ForEachUnit(shared_.pieces[items[i].piece], items[i].unit,
                    [&](int k, Unit& staged) { staged = packs[i].at[k]; });
      }
    }
  }

  MIOPS_DEVICE void StorePieces() const {
    for (int index = threadIdx.x; index < PacksBound(size_, pieces_); index += kBlockThreads) {
      const Item item = FindItem(index);
      const Piece piece = shared_.pieces[item.piece];
      Unit* to = static_cast<Unit*>(piece.packs) + piece.lead + item.unit;
      if (item.unit >= 0 && item.unit + kSize <= piece.size) {
        UnitPack pack;
        ForEachUnit(piece, item.unit, [&](int k, Unit& staged) { pack.at[k] = staged; });
        StoreAligned(to, pack);
      } else {
        ForEachUnit(piece, item.unit, [&](int k, Unit& staged) { to[k] = staged; });
      }
    }
  }

  template <Direction kDirection>
  MIOPS_DEVICE void CopyJoined() const {
    Unit* joined = static_cast<Unit*>(a_.joined);
    const int lead = static_cast<int>(first_ - origin_);
    if (a_.pitch == a_.width.value || a_.rows == 1) {
      return kDirection == Direction::kJoin
                 ? CopyPacks(joined + origin_, Staged(), lead, lead + size_)
                 : CopyPacks(Staged(), joined + origin_, lead, lead + size_);
    }
    // Other launches' parts lie between the rows.
    for (int i = threadIdx.x; i < size_; i += kBlockThreads) {
      const int64_t row = a_.width.Divide(first_ + i);
      Unit& unit = joined[first_ + i + row * (a_.pitch - a_.width.value)];
      kDirection == Direction::kJoin ? unit = Staged()[lead + i] : Staged()[lead + i] = unit;
    }
  }

 private:
  // One aligned pack of a piece. `unit` counts from the piece's first, so it may be negative.
  struct Item {
    int piece, unit;
  };

  MIOPS_DEVICE Unit* Staged() const { return reinterpret_cast<Unit*>(shared_.tile); }
  MIOPS_DEVICE Unit* PartData(int part) const { return static_cast<Unit*>(a_.parts[part]); }
  MIOPS_DEVICE int64_t PartWidth(int part) const { return a_.columns[part + 1] - a_.columns[part]; }

  // The last of `count` ascending values that is at most `value`.
  template <class T>
  static MIOPS_DEVICE int LastAtMost(const T* values, int count, T value) {
    int low = 0;
    MIOPS_NO_UNROLL
    for (; count > 1; count -= count / 2) {
      if (values[low + count / 2] <= value) low += count / 2;
    }
    return low;
  }

  MIOPS_DEVICE int PartAt(int64_t column) const { return LastAtMost(a_.columns, a_.count, column); }

  // Room for the packs of `pieces` pieces that have `units` units in all.
  static MIOPS_DEVICE int PacksBound(int units, int pieces) {
    return kSize == 1 ? units : units / kSize + 2 * pieces;
  }

  MIOPS_DEVICE Item FindItem(int index) const {
    const int piece = LastAtMost(shared_.first_packs, pieces_, static_cast<short>(index));
    return {piece, (index - shared_.first_packs[piece]) * kSize - shared_.pieces[piece].lead};
  }

  static MIOPS_DEVICE bool Has(const Piece& piece, int unit) {
    return static_cast<unsigned>(unit) < static_cast<unsigned>(piece.size);
  }
  static MIOPS_DEVICE bool Overlaps(const Piece& piece, int unit) {
    return Max(unit, 0) < piece.size;
  }

  // Calls visit(k, the staged unit) for each unit `unit` + k of a pack that is in the piece.
  template <class Visit>
  MIOPS_DEVICE void ForEachUnit(const Piece piece, int unit, Visit visit) const {
    if (!Overlaps(piece, unit)) return;
    // The quotient is exact: the half keeps it further from an integer than its rounding error.
    const int rows_before =
        unit < piece.first_run
            ? 0
            : 1 + static_cast<int>((unit - piece.first_run + 0.5f) * piece.inverse_width);
    int row_end = piece.first_run + rows_before * piece.width - unit;
    Unit* staged = Staged() + piece.position + unit + rows_before * piece.gap;
    MIOPS_UNROLL
    for (int k = 0; k < kSize; ++k) {
      if (k == row_end) staged += piece.gap, row_end += piece.width;
      if (Has(piece, unit + k)) visit(k, staged[k]);
    }
  }

  // Copies units [begin, end) of a tile between aligned addresses.
  static MIOPS_DEVICE void CopyPacks(Unit* to, const Unit* from, int begin, int end) {
    if (end - begin < kUnits) {
      for (int i = begin + threadIdx.x; i < end; i += kBlockThreads) to[i] = from[i];
      return;
    }
    UnitPack packs[kPacksPerThread];
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      if (PackOffset<Unit>(i) < kUnits) packs[i] = LoadAligned<kSize>(from + PackOffset<Unit>(i));
    }
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerThread; ++i) {
      if (PackOffset<Unit>(i) < kUnits) StoreAligned(to + PackOffset<Unit>(i), packs[i]);
    }
  }

  const Arguments& a_;
  Shared& shared_;
  int64_t origin_, first_, row_, column_;
  int size_, first_part_, pieces_;
};

template <class Unit, Direction kDirection>
__global__ __launch_bounds__(kBlockThreads) void CopyKernel(MIOPS_ARGUMENTS Arguments a) {
  MIOPS_SHARED(Shared, shared);
  const Tile<Unit> tile(a, shared);
  if (tile.template CopyDirectly<kDirection>()) return;
  if constexpr (kDirection == Direction::kJoin) {
    tile.DescribePieces();
    __syncthreads();
    tile.LoadPieces();
    __syncthreads();
    tile.template CopyJoined<kDirection>();
  } else {
    tile.template CopyJoined<kDirection>();
    tile.DescribePieces();
    __syncthreads();
    tile.StorePieces();
  }
}

template <class Unit>
void CopyParts(Device device, const Problem& p, const Part* parts, int count) {
  constexpr int64_t kBytes = sizeof(Unit);
  Arguments a{};
  for (int i = 0; i < count; ++i) {
    a.parts[i] = parts[i].data;
    a.columns[i + 1] = a.columns[i] + parts[i].width / kBytes;
  }
  a.joined = p.joined + parts[0].column;
  a.pitch = p.width / kBytes;
  a.rows = p.rows;
  a.width = Divisor::Of(a.columns[count]);
  a.count = count;
  const int64_t tiles =
      CeilDiv(Tile<Unit>::Lead(a.joined) + a.rows * a.width.value, Tile<Unit>::kUnits);
  p.direction == Direction::kJoin
      ? Launch<CopyKernel<Unit, Direction::kJoin>>(device, tiles, kBlockThreads, a)
      : Launch<CopyKernel<Unit, Direction::kSplit>>(device, tiles, kBlockThreads, a);
}

}  // namespace

void Copy(Device device, const Problem& p) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(p.joined);
  for (const Part& part : p.parts) bits |= reinterpret_cast<uintptr_t>(part.data) | part.width;
  const auto copy = bits % 16 == 0  ? CopyParts<Unit16>
                    : bits % 4 == 0 ? CopyParts<uint32_t>
                    : bits % 2 == 0 ? CopyParts<uint16_t>
                                    : CopyParts<uint8_t>;
  const int64_t count = static_cast<int64_t>(p.parts.size());
  const int64_t per_launch = CeilDiv(count, CeilDiv(count, kMaxParts));
  for (int64_t first = 0; first < count; first += per_launch) {
    copy(device, p, &p.parts[first], static_cast<int>(Min(per_launch, count - first)));
  }
}

}  // namespace miops::cat
