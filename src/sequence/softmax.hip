// The softmax of every real frame, spread over the chip with a team for each.
#include "sequence/softmax_gpu.h"

namespace miops::sequence {
namespace {

struct Arguments {
  FrameGrid grid;
  void* softmaxes;
  Logits logits;
};

template <class T>
__global__ __launch_bounds__(kBlockThreads) void SoftmaxKernel(MIOPS_ARGUMENTS Arguments a) {
  using Real = RealOf<T>;
  const Team team = Team::OfThisThread(a.grid.team_bits);
  const int64_t row = a.grid.Row();
  const int frame = a.grid.Frame();
  const bool is_real = frame < a.logits.Length(row);
  RunningSoftmax<Real> running;
  if (is_real) running.Scan(a.logits.Frame<T>(row, frame), a.logits.classes, team);
  running.template Join<kBlockThreads>(team);
  if (is_real && team.member == 0) {
    static_cast<Softmax<Real>*>(a.softmaxes)[row * a.logits.frames + frame] = running.Finish();
  }
}

}  // namespace

void LaunchSoftmaxes(Device device, const Logits& logits, int team_bits, void* softmaxes) {
  const FrameGrid grid = FrameGrid::Of(logits.frames, team_bits);
  const Arguments arguments{.grid = grid, .softmaxes = softmaxes, .logits = logits};
  DispatchFloat(logits.dtype, [&](auto logit) {
    Launch<SoftmaxKernel<decltype(logit)>>(device, logits.rows * grid.blocks_per_row, kBlockThreads,
                                           arguments);
  });
}

}  // namespace miops::sequence
