#include "dropout/dropout.h"

#include <algorithm>

namespace miops::dropout {
namespace {

// `inputs` are the key and the cutoff, and `target` is the array that the draws cover.
Draws ParseDraws(const Call& call, size_t operand_count, const Array* inputs, const Array& target) {
  const Array& keys = inputs[0];
  const Array& cutoffs = inputs[1];
  const int batch_rank = static_cast<int>(call.Integer("batch_rank"));
  const int64_t generator = call.Integer("generator");
  const int64_t uniform_bits = call.Integer("uniform_bits");
  Require(target.size() > 0 && 0 <= batch_rank && batch_rank <= target.rank(),
          "the input is empty");
  Require(0 <= generator && generator <= static_cast<int>(Generator::kXorwow), "unknown generator");
  Require(
      cutoffs.dtype == RealDType(cutoffs.dtype) && keys.Holds(DType::kUint32, 2 * cutoffs.size()),
      "each example needs two key words and a cutoff");
  const bool double_cutoffs = cutoffs.dtype == DType::kFloat64;
  Require(!double_cutoffs || generator == static_cast<int>(Generator::kThreefry),
          "only Threefry takes a float64 cutoff");
  Require(0 < uniform_bits && uniform_bits < (double_cutoffs ? 64 : 32), "bad uniform_bits");
  Shape strides = Strides(Shard::WholeShape(call, operand_count, target.shape), target.rank());
  std::fill_n(strides.begin(), batch_rank, 0);
  return {static_cast<Generator>(generator),
          static_cast<int>(uniform_bits),
          static_cast<const uint32_t*>(keys.data),
          cutoffs.data,
          double_cutoffs,
          target.size(),
          ExampleLayout(target.shape, cutoffs, batch_rank),
          Layout::Of(target.shape, strides),
          Shard::Of(call, operand_count, target.shape, batch_rank)};
}

}  // namespace

void Apply(const Call& call) {
  const Array& scales = call.operands.at(3);
  const Array& x = call.operands[0];
  const Array& y = call.results.at(0);
  const Draws draws = ParseDraws(call, 4, &call.operands[1], x);
  Require(y.Holds(x.dtype, x.size()), "the result must be like x");
  Require(scales.Holds(RealDType(x.dtype), call.operands[2].size()), "each example needs a scale");
  Require(draws.generator != Generator::kXorwow, "XORWOW only draws masks");
  ComputeApply(call.device, {draws, x.dtype, x.data, scales.data, y.data});
}

void Mask(const Call& call) {
  Require(call.operands.size() >= 2, "a mask needs a key and a cutoff");
  const Array& mask = call.results.at(0);
  const Draws draws = ParseDraws(call, 2, &call.operands[0], mask);
  const int64_t bits_per_byte = call.Integer("bits_per_byte");
  const bool is_xorwow = draws.generator == Generator::kXorwow;
  Require(mask.dtype == DType::kUint8 && 1 <= bits_per_byte && bits_per_byte <= (is_xorwow ? 1 : 8),
          "the mask's bits do not fit its dtype");
  auto* bytes = static_cast<uint8_t*>(mask.data);
  if (!is_xorwow) return ComputeMask(call.device, {draws, static_cast<int>(bits_per_byte), bytes});
  const int64_t examples = mask.size(0, static_cast<int>(call.Integer("batch_rank")));
  const int64_t index_span = draws.index_layout.Locate(draws.size - 1).offset + 1;
  ComputeXorwowMask(call.device, {draws, examples, draws.size / examples, index_span, bytes});
}

}  // namespace miops::dropout
