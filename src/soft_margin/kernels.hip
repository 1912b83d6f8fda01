// Soft margin's losses and gradients on the GPU. A block takes a tile.
#include "soft_margin/arithmetic.h"
#include "soft_margin/packs.h"

namespace miops::soft_margin {
namespace {

template <class T>
MIOPS_DEVICE int64_t TileStart() {
  return int64_t{blockIdx.x} * kTileSize<T>;
}

// Writes formula(x, y, fetched, position in the pack) over this block's tile.
template <class T, class Y, class Where, class Fetch, class Formula>
MIOPS_DEVICE void MapTile(const Problem& p, const Where& where, Fetch fetch, Formula formula) {
  const auto write_pack = [&](const auto& pack, const auto& fetched) {
    pack.Write(p.result, [&](int i) { return formula(pack.x(i), pack.y(i), fetched, i); });
  };
  ForEachPack<T, Y>(p, where, TileStart<T>(), p.size, /*allow_at_once=*/true, fetch, write_pack);
}

template <class T, class Y, class Where>
__global__ __launch_bounds__(kBlockThreads) void LossKernel(
    MIOPS_ARGUMENTS WithMask<Problem, Where> a) {
  const auto loss = [](auto x, auto y, int, int) { return LossOf(x, y); };
  MapTile<T, Y>(a.arguments, a.where, FetchNothing{}, loss);
}

// For a cotangent like x.
template <class T, class Y, class Where>
__global__ __launch_bounds__(kBlockThreads) void GradientKernel(
    MIOPS_ARGUMENTS WithMask<GradientProblem, Where> a) {
  const T* cotangent = static_cast<const T*>(a.arguments.cotangent);
  const auto fetch = [&](int64_t index, int count) {
    return Load<kPackSize<T>>(cotangent + index, 0, count);
  };
  const auto gradient = [](auto x, auto y, const auto& cotangents, int i) {
    return GradientOf(x, y, Widen(cotangents[i]));
  };
  MapTile<T, Y>(a.arguments.elements, a.where, fetch, gradient);
}

// For a cotangent with one value for each example.
template <class T, class Y, class Where>
__global__ __launch_bounds__(kBlockThreads) void SumGradientKernel(
    MIOPS_ARGUMENTS WithMask<GradientProblem, Where> a) {
  using Real = RealOf<T>;
  const Problem& p = a.arguments.elements;
  const Real* cotangent = static_cast<const Real*>(a.arguments.cotangent);
  const Layout& cotangent_layout = a.arguments.cotangent_layout;
  const Real weight = static_cast<Real>(p.weight);
  const int64_t first = TileStart<T>();
  const Place place = cotangent_layout.Locate(first);
  if (place.step == 0 && place.run >= Min<int64_t>(kTileSize<T>, p.size - first)) {
    const Real scale = cotangent[place.offset] * weight;
    MapTile<T, Y>(p, a.where, FetchNothing{},
                  [=](Real x, Real y, int, int) { return GradientOf(x, y, scale); });
    return;
  }
  // The tile holds several examples of a vmap.
  const auto fetch = [&](int64_t index, int count) {
    return Gather<kPackSize<T>>(cotangent, cotangent_layout, index, count);
  };
  const auto write_pack = [&](const auto& pack, const auto& cotangents) {
    pack.Write(p.result,
               [&](int i) { return GradientOf(pack.x(i), pack.y(i), cotangents[i] * weight); });
  };
  ForEachPack<T, Y>(p, a.where, first, p.size, /*allow_at_once=*/false, fetch, write_pack);
}

}  // namespace

void ComputeLosses(Device device, const Problem& p, const std::optional<Mask>& mask) {
  DispatchInputs(p, mask, [&]<class T, class Y, class Where>(T, Y, const Where& where) {
    Launch<LossKernel<T, Y, Where>>(device, CeilDiv(p.size, kTileSize<T>), kBlockThreads,
                                    WithMask<Problem, Where>{p, where});
  });
}

void ComputeGradient(Device device, const GradientProblem& p, const std::optional<Mask>& mask) {
  DispatchInputs(p.elements, mask, [&]<class T, class Y, class Where>(T, Y, const Where& where) {
    const int64_t tiles = CeilDiv(p.elements.size, kTileSize<T>);
    const WithMask<GradientProblem, Where> a{p, where};
    if (p.elements.reduces) {
      Launch<SumGradientKernel<T, Y, Where>>(device, tiles, kBlockThreads, a);
    } else {
      Launch<GradientKernel<T, Y, Where>>(device, tiles, kBlockThreads, a);
    }
  });
}

}  // namespace miops::soft_margin
