// miops_ctc_beam:  (weights, logits, lengths, state, tables...)
//                  -> (lengths, labels, scores, next state, links, tokens, beams)
//
// sequence/operands.h describes the logits, their lengths, `blank`, `apply_softmax` and
// `logit_axes`. `real` is float64 for float64 logits, and otherwise float32. H is
// ctc_beam_hypothesis_words.
//
//   weights     [*B, 4 or 5]                      real: see Weights
//   state       [*B, at most beam, H + any]       int32
//   lengths     [*B, nbest]                       int32
//   labels      [*B, nbest, max_labels]           int32
//   scores      [*B, nbest, 3]                    real
//   next state  [*B, beam, H + any]               int32
//   links       [*B, ctc_beam_link_words]         uint32 scratch, which may be longer
//   tokens      [*B, ctc_beam_token_words]        the same
//   beams       [*B, ctc_beam_beam_words]         the same
//
// A fifth weight is the row's own beam size, which may leave slots of the state unused. A frame
// then has the tokens of a narrow beam, so that no result depends on the number of slots.
//
// The tables are flat and uint32: see ops/ctc_beam/tables.py. They come in this order:
//
//   spellings               with a model or phrases
//   words, unigrams, ngrams with an `order` above 0, and the attributes of its ModelOptions
//   letter trigrams         with `spells_unknown`
//   matches, class bonuses  with `has_phrases`
//   cased matches           with `has_cased_phrases`
//
// Exports of version 2 lack the attribute `layout`. They have short pieces and short hypotheses,
// and no letter trigrams, class bonuses or cased matches.
#include "ctc_beam/state.h"
#include "platform/size.h"
#include "platform/target.h"
#include "sequence/operands.h"

namespace miops::ctc_beam {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);
constexpr int64_t kMaxLabels = 1 << 30;
constexpr int64_t kLayout = 3;  // Of the tables and the state.

// These three count one row's words.
Size LinkWords(const Size& frames, const Size& beam_size) {
  return frames * beam_size * (sizeof(Link) / kWordBytes);
}

Size TokenWords(const Size& frames, const Size& most_tokens, int64_t real_bytes) {
  return RunsOnGpu() ? frames * (most_tokens + 1) * (2 * real_bytes / kWordBytes) : 0;
}

Size BeamWords(int64_t beam_size) {
  return RunsOnGpu() && beam_size > kMaxSharedBeam ? beam_size * kHypothesisWords : 0;
}

Array TakeScratch(Call& call, const char* name, const Shape& batch_shape, const Size& words) {
  const Array scratch = call.Result(name, DType::kUint32, Append(batch_shape, {kAnySize}));
  if (scratch.SizeOfAxis(-1) < words.Value()) {
    scratch.Refuse("hold at least " + std::to_string(words.Value()) + " words a row");
  }
  return scratch;
}

template <class Word>
States<Word> DescribeStates(const Array& array, int64_t most_slots, int hypothesis_words) {
  const int64_t slots = array.SizeOfAxis(-2), max_labels = array.SizeOfAxis(-1) - hypothesis_words;
  array.Must(1 <= slots && slots <= most_slots, "have from 1 to 256 slots, and fit the beam");
  array.Must(0 <= max_labels && max_labels <= kMaxLabels, "hold a hypothesis and its labels");
  return {array.as<Word>(), static_cast<int>(slots), hypothesis_words,
          static_cast<int>(max_labels)};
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

const float* TakeFloats(Call& call, const char* name, int64_t count) {
  return call.Operand(name, DType::kUint32, {count}).as<float>();
}

Model TakeModel(Call& call, int order, bool is_version_2) {
  Model model{};
  model.order = order;
  model.words = TakeHashTable(call, "words");
  const Records unigrams = TakeRecords(call, "unigrams", sizeof(Unigram), 1);
  model.unigrams = unigrams.words;
  model.word_count = unigrams.count;
  model.ngrams = TakeHashTable(call, "ngrams");
  model.counts_tokens = call.Flag("counts_tokens");
  model.ignores_case = !is_version_2 && call.Flag("ignores_case");
  model.keeps_whole_context = is_version_2;
  model.begin = static_cast<uint32_t>(call.Integer("begin", 0, kNoWord));
  model.end = static_cast<uint32_t>(call.Integer("end", 0, kNoWord));
  model.stand_in = static_cast<uint32_t>(call.Integer("stand_in", 0, kNoWord));
  return model;
}

struct TakenTables {
  Tables tables;
  const float* class_bonuses;
};

TakenTables TakeTables(Call& call, int classes, bool is_version_2) {
  Tables tables{};
  const int order = static_cast<int>(call.Integer("order", 0, kMaxOrder));
  const bool has_phrases = call.Flag("has_phrases");
  tables.ruled_out = is_version_2 ? -kInfinity<float> : kRuledOut;
  if (order > 0 || has_phrases) {
    const int64_t piece_bytes = is_version_2 ? sizeof(ShortPiece) : sizeof(Piece);
    const auto [words, count] = TakeRecords(call, "spellings", piece_bytes, classes);
    tables.pieces = {.words = words, .count = count, .are_short = is_version_2};
  }
  if (order > 0) tables.model = TakeModel(call, order, is_version_2);
  if (order > 0 && !is_version_2) {
    tables.cuts = static_cast<int>(call.Integer("cuts", 0, kMaxCuts));
    if (call.Flag("spells_unknown")) {
      tables.unknown = {.trigrams = TakeFloats(call, "letter trigrams", kTrigrams),
                        .log_rate = static_cast<float>(call.Float("log_unknown_rate")),
                        .phrase_word_score = static_cast<float>(call.Float("phrase_word_score"))};
    }
  }
  if (has_phrases) tables.phrases[kCaseless].table = TakeHashTable(call, "matches");
  if (!has_phrases || is_version_2) return {tables, nullptr};
  const float* class_bonuses = TakeFloats(call, "class bonuses", classes);
  if (call.Flag("has_cased_phrases")) {
    tables.phrases[kCased].table = TakeHashTable(call, "cased matches");
  }
  return {tables, class_bonuses};
}

void BeamSearch(Call& call) {
  const Array weights = call.Operand("weights", kFloats);
  const auto [logits, batch_shape] = sequence::ReadLogits(call);
  Require(!logits.has_mask, "operand 2 (frames) must hold lengths, not a mask");
  Require(logits.frames <= sequence::kMaxFrames, "operand 1 (logits) has over 2^20 frames");
  const DType real = RealDType(logits.dtype);
  const bool has_beam_sizes = weights.shape == Append(batch_shape, {5});
  weights.Must(
      weights.dtype == real && (has_beam_sizes || weights.shape == Append(batch_shape, {4})),
      "hold four or five numbers a row, of the type that the logits are computed in");
  const Shape two_more_axes = Append(batch_shape, {kAnySize, kAnySize});
  const Array state = call.Operand("state", DType::kInt32, two_more_axes);
  const bool is_version_2 = !call.HasAttribute("layout");
  if (!is_version_2) call.Integer("layout", kLayout, kLayout);
  const auto [tables, class_bonuses] = TakeTables(call, logits.classes, is_version_2);

  const Array lengths = call.Result("lengths", DType::kInt32, Append(batch_shape, {kAnySize}));
  const Array labels = call.Result("labels", DType::kInt32, Append(lengths.shape, {kAnySize}));
  const Array scores = call.Result("scores", real, Append(lengths.shape, {3}));
  const int hypothesis_words = is_version_2 ? kShortHypothesisWords : kHypothesisWords;
  const Array next_state = call.Result("next state", DType::kInt32, two_more_axes);
  const auto next = DescribeStates<int32_t>(next_state, kMaxBeam, hypothesis_words);
  const auto given = DescribeStates<const int32_t>(state, next.slots, hypothesis_words);
  const int beam_size = next.slots;
  lengths.Must(lengths.SizeOfAxis(-1) <= beam_size, "have no more slots than the next state");
  labels.Must(labels.SizeOfAxis(-1) <= kMaxLabels, "be at most 2^30 wide");

  const int beam_for_tokens = has_beam_sizes ? 1 : beam_size;
  const int most_plain_tokens = MostTokens(logits.classes, beam_for_tokens);
  const int most_tokens =
      class_bonuses ? MostTokensWithPhrases(logits.classes, beam_for_tokens) : most_plain_tokens;
  const Size token_words = TokenWords(logits.frames, most_tokens, BytesOf(real));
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
                        .nbest = static_cast<int>(lengths.SizeOfAxis(-1)),
                        .max_labels = static_cast<int>(labels.SizeOfAxis(-1)),
                        .blank = sequence::ReadBlank(call, logits),
                        .most_plain_tokens = most_plain_tokens,
                        .most_tokens = most_tokens,
                        .class_bonuses = class_bonuses,
                        .has_beam_sizes = has_beam_sizes,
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
  const Size classes = given["classes"], beam_size = given["beam_size"];
  const Size most_tokens = given["has_phrases"].Value() ? MostTokensWithPhrases(classes, beam_size)
                                                        : MostTokens(classes, beam_size);
  return Max(TokenWords(given["frames"], most_tokens, real_bytes), 1);
});
MIOPS_SIZE(ctc_beam_beam_words,
           [](const NamedSizes& given) { return Max(BeamWords(given["beam_size"].Value()), 1); });
MIOPS_SIZE(ctc_beam_hypothesis_words, [](const NamedSizes&) { return Size(kHypothesisWords); });

}  // namespace
}  // namespace miops::ctc_beam
