// miops_cat:      (parts...) -> joined
// miops_cat_bwd:  (joined) -> parts...
//
// The attribute `axis` is the joined axis. The arrays have one dtype, and agree on every other
// axis.
#include "cat/cat.h"
#include "platform/target.h"

namespace miops::cat {
namespace {

int ReadAxis(const Call& call, const Array& joined) {
  joined.Must(joined.rank() > 0, "have an axis");
  return static_cast<int>(call.Integer("axis", 0, joined.rank() - 1));
}

Shape ShapeOfParts(const Array& joined, int axis) {
  Shape shape = joined.shape;
  shape[axis] = kAnySize;
  return shape;
}

void Run(Device device, Direction direction, int axis, const Array& joined,
         const std::vector<Array>& parts) {
  int64_t unfilled = joined.shape[axis];
  for (const Array& part : parts) {
    unfilled -= part.shape[axis];
    if (unfilled < 0) break;
  }
  joined.Must(unfilled == 0, "be as long on the joined axis as the parts together");
  if (joined.size() == 0) return;

  Problem problem{.direction = direction,
                  .joined = joined.as<char>(),
                  .rows = joined.size(0, axis),
                  .width = 0,
                  .parts = {}};
  problem.parts.reserve(parts.size());
  for (const Array& part : parts) {
    const int64_t width = part.size(axis, part.rank()) * part.element_bytes;
    if (width == 0) continue;
    problem.parts.push_back({.data = part.as<char>(), .column = problem.width, .width = width});
    problem.width += width;
  }
  Copy(device, problem);
}

void Join(Call& call) {
  const Array joined = call.Result("joined", DTypes::Any());
  const int axis = ReadAxis(call, joined);
  const Shape part_shape = ShapeOfParts(joined, axis);
  std::vector<Array> parts;
  while (call.HasAnotherOperand()) parts.push_back(call.Operand("part", joined.dtype, part_shape));
  Run(call.Accept(), Direction::kJoin, axis, joined, parts);
}

void Split(Call& call) {
  const Array joined = call.Operand("joined", DTypes::Any());
  const int axis = ReadAxis(call, joined);
  const Shape part_shape = ShapeOfParts(joined, axis);
  std::vector<Array> parts;
  while (call.HasAnotherResult()) parts.push_back(call.Result("part", joined.dtype, part_shape));
  Run(call.Accept(), Direction::kSplit, axis, joined, parts);
}

MIOPS_TARGET(miops_cat, Join);
MIOPS_TARGET(miops_cat_bwd, Split);

}  // namespace
}  // namespace miops::cat
