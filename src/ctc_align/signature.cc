// miops_ctc_align:  (batch...) -> (path, log probabilities, softmaxes, moves, seams)
//
// sequence/operands.h describes the batch's four operands and its attributes. Its frames must be
// lengths here. `real` is float64 for float64 logits, and otherwise float32.
//
//   path               [*B, T]                        int32
//   log probabilities  [*B, T]                        real
//   softmaxes          [*B, ctc_align_softmax_words]  uint32 scratch
//   moves              [*B, ctc_align_move_words]     uint32 scratch
//   seams              [*B, ctc_align_seam_words]     uint32 scratch
//
// Scratch may be longer, have more axes, or be real. Older exports have one more result after the
// softmaxes, which is left unwritten.
#include "ctc_align/viterbi.h"
#include "platform/target.h"
#include "sequence/operands.h"

namespace miops::ctc_align {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);
constexpr size_t kResultsOfOlderExports = 6;

// These three count one row's words.
Size SoftmaxWords(const Size& frames, int64_t real_bytes, bool apply_softmax) {
  constexpr int64_t kRealsPerSoftmax = sizeof(Softmax<float>) / sizeof(float);
  return apply_softmax ? frames * (kRealsPerSoftmax * real_bytes / kWordBytes) : 0;
}

Size MoveWords(const Size& frames, const Size& label_width) {
  return CeilDiv(frames, kFramesPerWord) * (label_width + 1);
}

Size SeamWords(const Size& frames, const Size& label_width) {
  constexpr int64_t kWordsPerScore = sizeof(double) / kWordBytes;
  return MayNeedSeams(frames, label_width) ? frames * (kSeamsPerRow * kWordsPerScore) : 0;
}

Array TakeScratch(Call& call, const char* name, const BatchOperands& given, const Size& words) {
  const Array scratch = call.Result(name, {DType::kUint32, RealDType(given.batch.logits.dtype)});
  const int batch_rank = static_cast<int>(given.batch_shape.size());
  if (scratch.AxesBefore(batch_rank) != given.batch_shape) {
    scratch.Refuse("start with the batch shape " + ToString(given.batch_shape));
  }
  const int64_t words_per_element = scratch.element_bytes / kWordBytes;
  if (scratch.size(batch_rank, scratch.rank()) * words_per_element < words.Value()) {
    scratch.Refuse("hold at least " + std::to_string(words.Value()) + " 32-bit words a row");
  }
  return scratch;
}

void Align(Call& call) {
  const BatchOperands given = ReadBatch(call);
  const Batch& batch = given.batch;
  Require(!batch.logits.has_mask, "operand 2 (frames) must hold lengths, not a mask");
  const int frames = batch.logits.frames;
  const DType real = RealDType(batch.logits.dtype);
  const Array path = call.Result("path", DType::kInt32, given.PerRow({frames}));
  const Array log_probs = call.Result("log probabilities", real, path.shape);
  const Array softmaxes = TakeScratch(call, "softmaxes", given,
                                      SoftmaxWords(frames, BytesOf(real), batch.apply_softmax));
  if (call.ResultCount() == kResultsOfOlderExports) call.Result("unused", DType::kInt32);
  const Array moves = TakeScratch(call, "moves", given, MoveWords(frames, batch.label_width));
  const Array seams = TakeScratch(call, "seams", given, SeamWords(frames, batch.label_width));
  const Device device = call.Accept();
  if (path.size() == 0) return;
  ComputeAlignment(device, {.path = path.as<int32_t>(),
                            .log_probs = log_probs.data,
                            .softmaxes = softmaxes.data,
                            .moves = moves.as<uint32_t>(),
                            .seams = seams.as<double>(),
                            .batch = batch});
}

MIOPS_TARGET(miops_ctc_align, Align);

// Never 0, so that each scratch is an array that XLA can split like the others.
MIOPS_SIZE(ctc_align_softmax_words, [](const NamedSizes& given) {
  const bool apply_softmax = given["apply_softmax"].Value() != 0;
  return Max(SoftmaxWords(given["frames"], given["real_bytes"].Value(), apply_softmax), 1);
});
MIOPS_SIZE(ctc_align_move_words, [](const NamedSizes& given) {
  return Max(MoveWords(given["frames"], given["label_width"]), 1);
});
MIOPS_SIZE(ctc_align_seam_words, [](const NamedSizes& given) {
  return Max(SeamWords(given["frames"], given["label_width"]), 1);
});

}  // namespace
}  // namespace miops::ctc_align
