// The arcs and the gradient on the GPU. cell.h has the equations.
//
// Both are bound by memory. A team of neighbouring threads takes a cell, and moves its logits in
// aligned packs of 16 bytes, whatever the number of classes. The few before the first pack and
// after the last, the edges, go one by one.
#include "sequence/softmax_gpu.h"
#include "transducer/cell.h"

namespace miops::transducer {
namespace {

using sequence::Team;

// A member has this many loads in flight.
constexpr int kPacksPerRound = 4;

// How many of a cell's packs each member of its team takes, at most. A large share spreads the
// cell's fixed work. But a team of fewer than four moves pieces of memory sectors, so a small cell
// is cut finer.
struct Share {
  int usual, of_small_cell;
};
constexpr int kLeastEfficientTeam = 4;
// Tuned on an H100, from 28 to 5,000 classes.
constexpr Share kArcsShare = {.usual = 24, .of_small_cell = 8};
constexpr Share kGradientShare = {.usual = 4, .of_small_cell = 2};

// Gives each cell a team.
struct Teams {
  int bits;
  Divisor cells_per_row, columns;

  static Teams Of(const Grid& grid, int64_t width) {
    int bits = 0;
    while ((1 << bits) < Min<int64_t>(width, kBlockThreads)) ++bits;
    return {bits, Divisor::Of(grid.CellsPerRow()), Divisor::Of(grid.columns)};
  }
  int64_t Blocks(const Grid& grid) const { return CeilDiv(grid.Cells(), kBlockThreads >> bits); }

  MIOPS_DEVICE int64_t CellIndex(int64_t block) const {
    return (block * kBlockThreads + threadIdx.x) >> bits;
  }
  MIOPS_DEVICE Cell CellAt(const Cells& cells, int64_t index) const {
    const int64_t row = cells_per_row.Divide(index);
    const int64_t in_row = index - row * cells_per_row.value;
    const int t = static_cast<int>(columns.Divide(in_row));
    return Cell::At(cells, index, row, t, static_cast<int>(in_row - t * columns.value));
  }
};

// A cell's tokens, as whole packs and edges.
template <class T>
struct Parts {
  static constexpr int kSize = kPackSize<T>;
  int head, packs, edges;

  static MIOPS_DEVICE Parts Of(const T* start, int tokens) {
    const int head = Min(tokens, (kSize - Lead<kSize>(start)) % kSize);
    const int packs = (tokens - head) / kSize;
    return {.head = head, .packs = packs, .edges = tokens - packs * kSize};
  }
  MIOPS_DEVICE int FirstOfPack(int pack) const { return head + pack * kSize; }
  MIOPS_DEVICE int TokenOfEdge(int edge) const { return edge < head ? edge : edge + packs * kSize; }
};

// One member's packs of a round, and one of its edges, as RunningSoftmax takes them.
template <class T>
struct PackRound {
  Pack<T, kPackSize<T>> packs[kPacksPerRound];

  static MIOPS_DEVICE constexpr int Size() { return kPacksPerRound * kPackSize<T>; }
  MIOPS_DEVICE RealOf<T> Score(int i) const {
    return Widen(packs[i / kPackSize<T>][i % kPackSize<T>]);
  }
};
template <class T>
struct Edge {
  T logit;

  static MIOPS_DEVICE constexpr int Size() { return 1; }
  MIOPS_DEVICE RealOf<T> Score(int) const { return Widen(logit); }
};

template <class T>
MIOPS_DEVICE void ScanTokens(const T* logits, int tokens, Team team,
                             sequence::RunningSoftmax<RealOf<T>>& running) {
  constexpr int kSize = kPackSize<T>;
  const Parts<T> parts = Parts<T>::Of(logits, tokens);
  const T absent = Narrow<T>(-kInfinity<RealOf<T>>);
  // Loaded now, so that its latency passes with the packs'.
  const T first_edge = team.member < parts.edges ? logits[parts.TokenOfEdge(team.member)] : absent;
  for (int first = team.member; first < parts.packs; first += kPacksPerRound * team.width) {
    PackRound<T> round;
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerRound; ++i) {
      const int pack = first + i * team.width;
      round.packs[i] = Pack<T, kSize>::Of([&](int) { return absent; });
      if (pack < parts.packs) round.packs[i] = LoadAligned<kSize>(logits + parts.FirstOfPack(pack));
    }
    running.Add(round);
  }
  running.Add(Edge<T>{first_edge});
  MIOPS_NO_UNROLL
  for (int edge = team.member + team.width; edge < parts.edges; edge += team.width) {
    running.Add(Edge<T>{logits[parts.TokenOfEdge(edge)]});
  }
}

struct ArcsArguments {
  Teams teams;
  ArcsProblem problem;
};

template <class T>
__global__ MIOPS_BOUNDS(kBlockThreads, 4) void ArcsKernel(MIOPS_ARGUMENTS ArcsArguments a) {
  const Cells& cells = a.problem.cells;
  const Team team = Team::OfThisThread(a.teams.bits);
  // Last block first: whatever wrote the logits has left their end in the cache.
  const int64_t index = a.teams.CellIndex(gridDim.x - 1 - blockIdx.x);
  // A team past the end must still reach the barriers. It takes the last cell, and writes nothing.
  const Cell cell = a.teams.CellAt(cells, Min(index, cells.grid.Cells() - 1));
  const bool writes = team.member == 0 && index == cell.index;

  TokenLogits<T> token_logits;
  if (writes && cell.is_real) token_logits = TokenLogits<T>(cells, cell);
  sequence::RunningSoftmax<RealOf<T>> running;
  if (cell.is_real && cells.apply_softmax) {
    ScanTokens(cell.Logits<T>(cells), cells.tokens, team, running);
  }
  running.template Join<kBlockThreads>(team);
  if (writes) WriteArcs(a.problem, cell, token_logits, running.Finish());
}

struct GradientArguments {
  Teams teams;
  bool has_packs;  // Whether the logits and the gradient are aligned alike.
  GradientProblem problem;
};

template <class T>
MIOPS_DEVICE void WriteZeros(T* values, Parts<T> parts, Team team) {
  for (int pack = team.member; pack < parts.packs; pack += team.width) {
    StoreAligned(values + parts.FirstOfPack(pack), Pack<T, kPackSize<T>>{});
  }
  MIOPS_NO_UNROLL
  for (int edge = team.member; edge < parts.edges; edge += team.width) {
    values[parts.TokenOfEdge(edge)] = T{};
  }
}

template <class T>
MIOPS_DEVICE void WriteTokens(const CellGradient<T>& gradient, const T* logits, Parts<T> parts,
                              Team team) {
  constexpr int kSize = kPackSize<T>;
  const auto load_edge = [&](int edge) {
    return gradient.reads_logits && edge < parts.edges ? logits[parts.TokenOfEdge(edge)] : T{};
  };
  T edge_logit = load_edge(team.member);
  for (int first = team.member; first < parts.packs; first += kPacksPerRound * team.width) {
    Pack<T, kSize> packs[kPacksPerRound] = {};
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerRound; ++i) {
      const int pack = first + i * team.width;
      if (gradient.reads_logits && pack < parts.packs) {
        packs[i] = LoadAligned<kSize>(logits + parts.FirstOfPack(pack));
      }
    }
    MIOPS_UNROLL
    for (int i = 0; i < kPacksPerRound; ++i) {
      const int pack = first + i * team.width;
      if (pack >= parts.packs) break;
      const int token = parts.FirstOfPack(pack);
      RealOf<T> values[kSize];
      MIOPS_UNROLL
      for (int k = 0; k < kSize; ++k) values[k] = gradient.OfToken(token + k, Widen(packs[i][k]));
      StoreAligned(gradient.values + token, NarrowPack<T>(values));
    }
  }
  MIOPS_NO_UNROLL
  for (int edge = team.member; edge < parts.edges; edge += team.width) {
    const int token = parts.TokenOfEdge(edge);
    gradient.values[token] = Narrow<T>(gradient.OfToken(token, Widen(edge_logit)));
    edge_logit = load_edge(edge + team.width);
  }
}

template <class T>
__global__ MIOPS_BOUNDS(kBlockThreads, 4) void GradientKernel(MIOPS_ARGUMENTS GradientArguments a) {
  const Cells& cells = a.problem.cells;
  const Team team = Team::OfThisThread(a.teams.bits);
  const int64_t index = a.teams.CellIndex(blockIdx.x);
  if (index >= cells.grid.Cells()) return;
  const Cell cell = a.teams.CellAt(cells, index);
  const CellGradient<T> gradient(a.problem, cell);
  const Parts<T> parts = a.has_packs ? Parts<T>::Of(gradient.values, cells.tokens)
                                     : Parts<T>{.head = 0, .packs = 0, .edges = cells.tokens};
  if (gradient.is_zero) {
    WriteZeros(gradient.values, parts, team);
  } else {
    WriteTokens(gradient, cell.Logits<T>(cells), parts, team);
  }
  if (team.member == 0) gradient.WriteDurations(cells, cell.Logits<T>(cells));
}

template <class T>
Teams TeamsFor(const Cells& cells, Share share) {
  const int packs = cells.tokens / kPackSize<T>;
  const int64_t least = Min<int64_t>(kLeastEfficientTeam, CeilDiv(packs, share.of_small_cell));
  return Teams::Of(cells.grid, Max(least, CeilDiv(packs, share.usual)));
}

}  // namespace

void ComputeArcs(Device device, const ArcsProblem& p) {
  DispatchFloat(p.cells.dtype, [&]<class T>(T) {
    const Teams teams =
        p.cells.apply_softmax ? TeamsFor<T>(p.cells, kArcsShare) : Teams::Of(p.cells.grid, 1);
    Launch<ArcsKernel<T>>(device, teams.Blocks(p.cells.grid), kBlockThreads,
                          ArcsArguments{.teams = teams, .problem = p});
  });
}

void ComputeGradient(Device device, const GradientProblem& p) {
  DispatchFloat(p.cells.dtype, [&]<class T>(T) {
    const Teams teams = TeamsFor<T>(p.cells, kGradientShare);
    const bool has_packs = Lead<kPackSize<T>>(static_cast<const T*>(p.cells.logits)) ==
                           Lead<kPackSize<T>>(static_cast<const T*>(p.gradient));
    Launch<GradientKernel<T>>(
        device, teams.Blocks(p.cells.grid), kBlockThreads,
        GradientArguments{.teams = teams, .has_packs = has_packs, .problem = p});
  });
}

}  // namespace miops::transducer
