// miops_ctc_beam:  (weights, logits, lengths, state, tables...)
//                  -> (lengths, labels, scores, next state, links, tokens, beams)
//
// sequence/operands.h describes the logits, their lengths, `blank`, `apply_softmax` and
// `logit_axes`. `real` is float64 for float64 logits, and otherwise float32. H is
// ctc_beam_hypothesis_words.
//
//   weights     [*B, 4]                           real: see ScoreWeights
//   state       [*B, at most beam, H + any]       int32
//   lengths     [*B, nbest]                       int32
//   labels      [*B, nbest, max_labels]           int32
//   scores      [*B, nbest, 3]                    real
//   next state  [*B, beam, H + max_labels]        int32
//   links       [*B, ctc_beam_link_words]         uint32 scratch, which may be longer
//   tokens      [*B, ctc_beam_token_words]        the same
//   beams       [*B, ctc_beam_beam_words]         the same
//
// The tables are flat and uint32: see ops/ctc_beam/tables.py. With an `order` above 0 there are
// spellings, words, unigrams and ngrams, and the attributes of its ModelOptions. With `has_phrases`
// there are then matches, and the spellings are there even with no model.
#include "ctc_beam/beam.h"
#include "platform/size.h"
#include "platform/target.h"
#include "sequence/operands.h"

namespace miops::ctc_beam {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);
constexpr int64_t kMaxLabels = 1 << 30;

// These three count one row's words.
Size LinkWords(const Size& frames, const Size& beam_size) {
  return frames * beam_size * (sizeof(Link) / kWordBytes);
}

Size TokenWords(const Size& frames, const Size& classes, const Size& beam_size,
                int64_t real_bytes) {
  const Size with_blank = MostTokens(classes, beam_size) + 1;
  return RunsOnGpu() ? frames * with_blank * (2 * real_bytes / kWordBytes) : 0;
}

Size BeamWords(int64_t beam_size) {
  return RunsOnGpu() && beam_size > kMaxSharedBeam ? 2 * beam_size * kHypothesisWords : 0;
}

Array TakeScratch(Call& call, const char* name, const Shape& batch_shape, const Size& words) {
  const Array scratch = call.Result(name, DType::kUint32, Append(batch_shape, {kAnySize}));
  if (scratch.SizeOfAxis(-1) < words.Value()) {
    scratch.Refuse("hold at least " + std::to_string(words.Value()) + " words a row");
  }
  return scratch;
}

template <class Word>
States<Word> DescribeStates(const Array& array, int64_t most_places) {
  const int64_t places = array.SizeOfAxis(-2), max_labels = array.SizeOfAxis(-1) - kHypothesisWords;
  array.Must(1 <= places && places <= most_places, "have from 1 to 256 places, and fit the beam");
  array.Must(0 <= max_labels && max_labels <= kMaxLabels, "hold a hypothesis and its labels");
  return {array.as<Word>(), static_cast<int>(places), static_cast<int>(max_labels)};
}

struct Records {
  const uint32_t* words;
  uint32_t count;
};

Records TakeRecords(Call& call, const char* name, int64_t record_bytes, int64_t least) {
  const Array table = call.Operand(name, DType::kUint32, {kAnySize});
  const int64_t count = table.bytes() / record_bytes;
  table.Must(table.bytes() % record_bytes == 0, "hold whole records");
  table.Must(least <= count && count <= UINT32_MAX, "hold enough records, and fewer than 2^32");
  return {table.as<uint32_t>(), static_cast<uint32_t>(count)};
}

HashTable TakeHashTable(Call& call, const char* name) {
  const auto [words, buckets] = TakeRecords(call, name, kWordsPerBucket * kWordBytes, 1);
  return {.words = words, .bucket_count = buckets};
}

Tables TakeTables(Call& call, int classes) {
  Tables tables{};
  Model& model = tables.model;
  model.order = static_cast<int>(call.Integer("order", 0, kMaxOrder));
  const bool has_phrases = call.Flag("has_phrases");
  if (model.order > 0 || has_phrases) {
    const Records pieces = TakeRecords(call, "spellings", sizeof(Piece), classes);
    tables.spellings = pieces.words;
    tables.piece_count = pieces.count;
  }
  if (model.order > 0) {
    model.words = TakeHashTable(call, "words");
    const Records unigrams = TakeRecords(call, "unigrams", sizeof(Unigram), 1);
    model.unigrams = unigrams.words;
    model.word_count = unigrams.count;
    model.ngrams = TakeHashTable(call, "ngrams");
    model.counts_tokens = call.Flag("counts_tokens");
    model.begin = static_cast<uint32_t>(call.Integer("begin", 0, kNoWord));
    model.end = static_cast<uint32_t>(call.Integer("end", 0, kNoWord));
    model.stand_in = static_cast<uint32_t>(call.Integer("stand_in", 0, kNoWord));
  }
  if (has_phrases) tables.phrases.table = TakeHashTable(call, "matches");
  return tables;
}

void BeamSearch(Call& call) {
  const Array weights = call.Operand("weights", kFloats);
  const auto [logits, batch_shape] = sequence::ReadLogits(call);
  Require(!logits.has_mask, "operand 2 (frames) must hold lengths, not a mask");
  Require(logits.frames <= sequence::kMaxFrames, "operand 1 (logits) has over 2^20 frames");
  const DType real = RealDType(logits.dtype);
  weights.Must(weights.dtype == real && weights.shape == Append(batch_shape, {4}),
               "hold four numbers a row, of the type that the logits are computed in");
  const Shape two_more_axes = Append(batch_shape, {kAnySize, kAnySize});
  const Array state = call.Operand("state", DType::kInt32, two_more_axes);
  const Tables tables = TakeTables(call, logits.classes);

  const Array lengths = call.Result("lengths", DType::kInt32, Append(batch_shape, {kAnySize}));
  const Array labels = call.Result("labels", DType::kInt32, Append(lengths.shape, {kAnySize}));
  const Array scores = call.Result("scores", real, Append(lengths.shape, {3}));
  const auto next =
      DescribeStates<int32_t>(call.Result("next state", DType::kInt32, two_more_axes), kMaxBeam);
  const auto given = DescribeStates<const int32_t>(state, next.places);
  const int beam_size = next.places;
  lengths.Must(lengths.SizeOfAxis(-1) <= beam_size, "have no more places than the next state");
  labels.Must(labels.SizeOfAxis(-1) == next.max_labels, "be as wide as those of the next state");

  const Size token_words = TokenWords(logits.frames, logits.classes, beam_size, BytesOf(real));
  const Array links = TakeScratch(call, "links", batch_shape, LinkWords(logits.frames, beam_size));
  const Array tokens = TakeScratch(call, "tokens", batch_shape, token_words);
  const Array beams = TakeScratch(call, "beams", batch_shape, BeamWords(beam_size));
  const Problem problem{.weights = weights.data,
                        .given = given,
                        .next = next,
                        .lengths = lengths.as<int32_t>(),
                        .labels = labels.as<int32_t>(),
                        .scores = scores.data,
                        .links = links.as<Link>(),
                        .tokens = tokens.data,
                        .beams = beams.as<Hypothesis>(),
                        .beam_size = beam_size,
                        .nbest = static_cast<int>(lengths.SizeOfAxis(-1)),
                        .most_tokens = MostTokens(logits.classes, beam_size),
                        .blank = sequence::ReadBlank(call, logits),
                        .apply_softmax = call.Flag("apply_softmax"),
                        .tables = tables,
                        .logits = logits};
  Search(call.Accept(), problem);
}

MIOPS_TARGET(miops_ctc_beam, BeamSearch);

// Never 0, so that each scratch is an array that XLA can split like the others.
MIOPS_SIZE(ctc_beam_link_words, [](const NamedSizes& given) {
  return Max(LinkWords(given["frames"], given["beam_size"]), 1);
});
MIOPS_SIZE(ctc_beam_token_words, [](const NamedSizes& given) {
  const int64_t real_bytes = given["real_bytes"].Value();
  return Max(TokenWords(given["frames"], given["classes"], given["beam_size"], real_bytes), 1);
});
MIOPS_SIZE(ctc_beam_beam_words,
           [](const NamedSizes& given) { return Max(BeamWords(given["beam_size"].Value()), 1); });
MIOPS_SIZE(ctc_beam_hypothesis_words, [](const NamedSizes&) { return Size(kHypothesisWords); });

}  // namespace
}  // namespace miops::ctc_beam
