// miops_ctc_greedy:  (logits, lengths) -> (labels, counts, scratch)
//
// The attributes are `blank`, and optionally `logit_axes`. See sequence/operands.h.
#include "ctc_greedy/greedy.h"
#include "platform/target.h"
#include "sequence/operands.h"

namespace miops::ctc_greedy {
namespace {

void Greedy(Call& call) {
  const auto [logits, batch_shape] = sequence::ReadLogits(call);
  Require(!logits.has_mask, "operand 1 (frames) must hold lengths, not a mask");
  const int blank = sequence::ReadBlank(call, logits);
  const Shape for_each_frame = Append(batch_shape, {logits.frames});
  const Array labels = call.Result("labels", DType::kInt32, for_each_frame);
  const Array counts = call.Result("counts", DType::kInt32, Append(batch_shape, {1}));
  const Array scratch = call.Result("scratch", DType::kInt32, for_each_frame);
  Decode(call.Accept(), {.labels = labels.as<int32_t>(),
                         .counts = counts.as<int32_t>(),
                         .winners = scratch.as<int32_t>(),
                         .blank = blank,
                         .logits = logits});
}

MIOPS_TARGET(miops_ctc_greedy, Greedy);

}  // namespace
}  // namespace miops::ctc_greedy
