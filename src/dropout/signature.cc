// miops_dropout:       (x, keys, cutoffs, scales, [grid]) -> y
// miops_dropout_mask:  (keys, cutoffs, [grid]) -> mask
//
// The attributes are `generator`, `uniform_bits` and `batch_rank`, and `whole_shape` comes with the
// grid: see elementwise/shard.h. Each byte of a mask holds `bits_per_byte` elements, lowest bit
// first.
#include <algorithm>

#include "dropout/dropout.h"
#include "platform/target.h"

namespace miops::dropout {
namespace {

// XORWOW's kernels draw for every index from a shard's first to its last, and other shards own most
// of those. This bounds the work by the size of the result, whatever `whole_shape` says.
constexpr int64_t kMostDrawsPerElement = 4096;

// Each example has its own key and cutoff.
struct Keys {
  Generator generator;
  int batch_rank;
  Array keys, cutoffs;
};

Keys ReadKeys(Call& call, const Array& covered) {
  const Generator generator = call.Choice("generator", Generator::kXorwow);
  const int batch_rank = ReadBatchRank(call, covered);
  const Array keys = call.Operand("keys", DType::kUint32, ExampleShape(covered, batch_rank, 2));
  DTypes cutoff_dtypes = DType::kFloat32;
  if (generator == Generator::kThreefry) cutoff_dtypes = {DType::kFloat32, DType::kFloat64};
  const Array cutoffs = call.Operand("cutoffs", cutoff_dtypes, Append(keys.AxesBefore(-1), {1}));
  return {.generator = generator, .batch_rank = batch_rank, .keys = keys, .cutoffs = cutoffs};
}

// Takes the grid, if there is one.
Draws ReadDraws(Call& call, const Keys& given, const Array& covered) {
  const Placement placement = ReadPlacement(call, covered, given.batch_rank);
  const int64_t cutoff_bits = 8 * given.cutoffs.element_bytes;
  // Every example counts its indices from 0.
  Shape index_strides = Strides(placement.whole_shape);
  std::fill_n(index_strides.begin(), given.batch_rank, 0);
  return {.generator = given.generator,
          .uniform_bits = static_cast<int>(call.Integer("uniform_bits", 1, cutoff_bits - 1)),
          .keys = given.keys.as<uint32_t>(),
          .cutoffs = given.cutoffs.data,
          .double_cutoffs = given.cutoffs.dtype == DType::kFloat64,
          .size = covered.size(),
          .example_layout = ExampleLayout(covered, given.cutoffs, given.batch_rank),
          .index_layout = Layout::Of(covered.shape, index_strides),
          .shard = placement.shard};
}

void Apply(Call& call) {
  const Array x = call.Operand("x", kFloats);
  const Keys keys = ReadKeys(call, x);
  Require(keys.generator != Generator::kXorwow,
          "attribute generator cannot be XORWOW, which only draws masks");
  const Array scales = call.Operand("scales", RealDType(x.dtype), keys.cutoffs.shape);
  const Draws draws = ReadDraws(call, keys, x);
  const Array y = call.Result("y", x.dtype, x.shape);
  ComputeApply(call.Accept(),
               {.draws = draws, .dtype = x.dtype, .x = x.data, .scales = scales.data, .y = y.data});
}

void Mask(Call& call) {
  const Array mask = call.Result("mask", DType::kUint8);
  const Keys keys = ReadKeys(call, mask);
  const Draws draws = ReadDraws(call, keys, mask);
  const bool is_xorwow = keys.generator == Generator::kXorwow;
  const int bits_per_byte = static_cast<int>(call.Integer("bits_per_byte", 1, is_xorwow ? 1 : 8));
  const Device device = call.Accept();
  if (mask.size() == 0) return;
  uint8_t* bytes = mask.as<uint8_t>();
  if (!is_xorwow) {
    ComputeMask(device, {.draws = draws, .bits_per_byte = bits_per_byte, .bytes = bytes});
    return;
  }

  const int64_t examples = mask.size(0, keys.batch_rank);
  const XorwowProblem problem{.draws = draws,
                              .examples = examples,
                              .example_size = mask.size() / examples,
                              .index_extent = draws.index_layout.Locate(mask.size() - 1).offset + 1,
                              .bytes = bytes};
  Require(problem.index_extent / problem.example_size <= kMostDrawsPerElement,
          "attribute whole_shape splits the later axes of a XORWOW mask more than 4,096 ways");
  ComputeXorwowMask(device, problem);
}

MIOPS_TARGET(miops_dropout, Apply);
MIOPS_TARGET(miops_dropout_mask, Mask);
// Dropout is its own transpose. Its gradient has separate names so that XLA cannot merge the two
// calls and keep the mask alive between them.
MIOPS_TARGET(miops_dropout_bwd, Apply);
MIOPS_TARGET(miops_dropout_mask_bwd, Mask);

}  // namespace
}  // namespace miops::dropout
