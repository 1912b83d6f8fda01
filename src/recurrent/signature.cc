// miops_recurrent:      (projected, lengths, carry, weights, bias)
//                       -> (y, last carry, packed, rings[, factors, previous])
// miops_recurrent_bwd:  (dy, lengths, d_carry, weights, factors)
//                       -> (d_projected, d_first_carry, packed, rings[, d_product for a GRU])
//
// The attributes are `cell`, `reverse` and `exact`. recurrent.h has the shapes. `weights` and
// `bias` are flat, and the rest begin with the batch's axes. `packed` serves the whole call, so
// those axes may have any size in it.
#include "platform/size.h"
#include "platform/target.h"
#include "recurrent/recurrent.h"

namespace miops::recurrent {
namespace {

constexpr DTypes kElementTypes = {DType::kFloat16, DType::kBfloat16, DType::kFloat32};

// The first four operands, which both targets have.
struct Operands {
  Array sequence, carry;
  Shape batch;
  Layer layer;

  // The shape of an array that has `count` values for each unit at each step.
  Shape ForEachStep(int count) const {
    return Append(batch, {layer.steps, layer.directions, count * layer.width});
  }
};

Operands ReadOperands(Call& call, Pass pass) {
  const Cell cell = call.Choice("cell", Cell::kGru);
  const Array sequence = call.Operand(pass == Pass::kForward ? "projected" : "dy", kElementTypes);
  const Shape batch = sequence.AxesBefore(-3);
  const int for_each_unit = pass == Pass::kForward ? GateCount(cell) : 1;
  const int64_t steps = sequence.SizeOfAxis(-3), directions = sequence.SizeOfAxis(-2);
  const int64_t width = sequence.SizeOfAxis(-1) / for_each_unit;
  const int64_t rows = sequence.size(0, batch.size());
  sequence.Must(Max<int64_t>(rows, 1) * Max<int64_t>(steps, 1) * directions <= kMostPositions,
                "have at most 2^30 steps in all rows and directions");
  sequence.Must(directions == 1 || directions == 2, "have one or two directions");
  sequence.Must(width * for_each_unit == sequence.SizeOfAxis(-1), "have gates of one width");
  sequence.Must(1 <= width && width <= kMostUnits, "have from 1 to 1024 units");

  const Array lengths = call.Operand("lengths", DType::kInt32, Append(batch, {1}));
  const Array carry =
      call.Operand("carry", DType::kFloat32, Append(batch, {directions, CarryParts(cell), width}));
  const Array weights =
      call.Operand("weights", sequence.dtype, {directions * width * GateCount(cell) * width});
  const Layer layer = {.cell = cell,
                       .dtype = sequence.dtype,
                       .reverse = call.Flag("reverse"),
                       .exact = call.Flag("exact"),
                       .rows = static_cast<int>(rows),
                       .steps = static_cast<int>(steps),
                       .directions = static_cast<int>(directions),
                       .width = static_cast<int>(width),
                       .lengths = lengths.as<int32_t>(),
                       .weights = weights.data,
                       .carry_in = carry.as<float>(),
                       .carry_out = nullptr,
                       .packed = nullptr,
                       .rings = nullptr};
  return {sequence, carry, batch, layer};
}

// Takes the carry and the scratch from the results, which completes the layer.
Layer WithCarryAndScratch(Call& call, Pass pass, const Operands& operands) {
  Layer layer = operands.layer;
  layer.carry_out = call.Result("carry", DType::kFloat32, operands.carry.shape).as<float>();
  const ScratchSizes words = ScratchSizesOf(pass, layer.width, layer.directions, layer.exact);
  const Array packed =
      call.Result("packed", DType::kUint32, Shape(operands.batch.size() + 1, kAnySize));
  const Array rings = call.Result("rings", DType::kUint32, Append(operands.batch, {kAnySize}));
  packed.Must(layer.rows == 0 || packed.size() >= words.packed, "have room for the weights");
  rings.Must(rings.SizeOfAxis(-1) >= words.rings, "have room for each row's messages");
  layer.packed = packed.as<uint32_t>();
  layer.rings = rings.as<uint32_t>();
  return layer;
}

void Forward(Call& call) {
  const Operands operands = ReadOperands(call, Pass::kForward);
  const DType dtype = operands.layer.dtype;
  const int bias_size = operands.layer.directions * kMostGates * operands.layer.width;
  const Array bias = call.Operand("bias", DType::kFloat32, {bias_size});
  const Array y = call.Result("y", dtype, operands.ForEachStep(1));
  const Layer layer = WithCarryAndScratch(call, Pass::kForward, operands);
  void *factors = nullptr, *previous = nullptr;
  if (call.HasAnotherResult()) {
    factors = call.Result("factors", dtype, operands.ForEachStep(FactorCount(layer.cell))).data;
    previous = call.Result("previous", dtype, y.shape).data;
  }
  const Device device = call.Accept();
  if (layer.rows == 0) return;
  RunForward(device, {layer, bias.as<float>(), operands.sequence.data, y.data, factors, previous});
}

void Backward(Call& call) {
  const Operands operands = ReadOperands(call, Pass::kBackward);
  const DType dtype = operands.layer.dtype;
  const Cell cell = operands.layer.cell;
  const Array factors = call.Operand("factors", dtype, operands.ForEachStep(FactorCount(cell)));
  const Array d_projected =
      call.Result("d_projected", dtype, operands.ForEachStep(GateCount(cell)));
  const Layer layer = WithCarryAndScratch(call, Pass::kBackward, operands);
  void* d_product = nullptr;
  if (cell == Cell::kGru) d_product = call.Result("d_product", dtype, d_projected.shape).data;
  const Device device = call.Accept();
  if (layer.rows == 0) return;
  RunBackward(device, {layer, factors.data, operands.sequence.data, d_projected.data, d_product});
}

MIOPS_TARGET(miops_recurrent, Forward);
MIOPS_TARGET(miops_recurrent_bwd, Backward);

ScratchSizes AskedFor(const NamedSizes& given) {
  const int64_t width = given["width"].Value(), directions = given["directions"].Value();
  Require(1 <= width && width <= kMostUnits, "width must be from 1 to 1024");
  Require(directions == 1 || directions == 2, "directions must be 1 or 2");
  const Pass pass = given["backward"].Value() ? Pass::kBackward : Pass::kForward;
  return ScratchSizesOf(pass, width, directions, given["exact"].Value());
}

MIOPS_SIZE(recurrent_packed_words,
           [](const NamedSizes& given) { return Max(Size(AskedFor(given).packed), 1); });
MIOPS_SIZE(recurrent_ring_words,
           [](const NamedSizes& given) { return Max(Size(AskedFor(given).rings), 1); });
MIOPS_SIZE(recurrent_uses_matrix_cores, [](const NamedSizes& given) {
  return Size(UsesMatrixCores(given["width"].Value(), given["exact"].Value()));
});

}  // namespace
}  // namespace miops::recurrent
