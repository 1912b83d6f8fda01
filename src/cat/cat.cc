#include "cat/cat.h"

namespace miops::cat {
namespace {

void Run(const Call& call, Direction direction, const Array& joined,
         const std::vector<Array>& parts) {
  if (joined.size() == 0) return;
  const int axis = static_cast<int>(call.Integer("axis"));
  Problem problem{direction, static_cast<char*>(joined.data), joined.size(0, axis), 0, {}};
  for (const Array& part : parts) {
    Require(part.size(0, axis) == problem.rows, "the parts differ before the joined axis");
    const int64_t width = part.bytes() / problem.rows;
    if (width > 0) problem.parts.push_back({static_cast<char*>(part.data), problem.width, width});
    problem.width += width;
  }
  Require(problem.rows * problem.width == joined.bytes(), "the parts do not fill the result");
  Copy(call.device, problem);
}

}  // namespace

void Join(const Call& call) { Run(call, Direction::kJoin, call.results.at(0), call.operands); }
void Split(const Call& call) { Run(call, Direction::kSplit, call.operands.at(0), call.results); }

}  // namespace miops::cat
