"""`Decoder`, its streams and its tuning."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_miops
from jax_miops import Decoder, Phrases, Vocabulary
from text.ngram_models import arpa_text, load, unigram_model
from text.spoken import LETTERS, doubtful, heard, random_sentences, spans_of, speak

DECODER = Decoder(LETTERS)
LOGITS, SPANS = speak("the red fox")
MODEL = unigram_model({"the": -1, "red": -1, "fox": -1, "</s>": -1})


def test_one_utterance_gives_its_text_its_words_and_the_searchs_score():
    text, words, score = DECODER(LOGITS)
    assert text == "THE RED FOX"
    assert ([word.text for word in words], spans_of(words)) == (text.split(), SPANS)
    assert score == pytest.approx(float(jax_miops.ctc_beam_search(LOGITS).scores[0]), abs=1e-6)
    assert pickle.loads(pickle.dumps(DECODER(LOGITS))) == (text, words, score)


def test_the_blank_is_the_vocabularys():
    vocabulary = Vocabulary(["a", "b", "|", "[UNK]", "[PAD]"])
    assert Decoder(vocabulary)(heard("aab a", vocabulary)).text == "aab a"


@pytest.mark.parametrize(
    "convert",
    [jax.nn.log_softmax, jax.nn.softmax, np.float16, np.float64, jnp.bfloat16, np.ndarray.tolist],
)
def test_every_kind_of_input(convert):
    text, words, _ = DECODER(convert(LOGITS))
    assert (text, spans_of(words)) == ("THE RED FOX", SPANS)


def test_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    batch = torch.tensor(LOGITS[None], requires_grad=True)
    for logits in batch, batch.bfloat16(), batch.softmax(-1), list(batch):
        assert DECODER(logits, torch.tensor([len(LOGITS)]))[0].text == "THE RED FOX"


def test_batches_and_lists_keep_their_order():
    rows = [speak(text)[0] for text in ("a", "a much longer line", "bb cc")] + [LOGITS[:0]]
    lengths = [len(row) for row in rows]
    batch = np.full((4, max(lengths), len(LETTERS)), np.nan, np.float32)
    for padded, row in zip(batch, rows, strict=True):
        padded[: len(row)] = row
    expected = [DECODER(row) for row in rows]
    assert [each.text for each in expected] == ["A", "A MUCH LONGER LINE", "BB CC", ""]
    assert (
        DECODER(rows) == DECODER(batch, lengths) == DECODER(jnp.asarray(batch), lengths) == expected
    )
    assert DECODER([]) == []


def test_many_lengths_share_a_compiled_program(caplog):
    DECODER(LOGITS)
    with jax.log_compiles():
        for length in range(1, len(LOGITS)):
            DECODER(LOGITS[:length])
    assert not caplog.records


def spoilt(value, columns=3):
    logits = LOGITS.copy()
    logits[7, columns] = value
    return logits


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "row 1 has NaN in frame 7", lambda: DECODER([LOGITS, spoilt(np.nan)])),
        (ValueError, r"logits has \+inf in frame 7", lambda: DECODER(spoilt(np.inf))),
        (ValueError, "only -inf in frame 7", lambda: DECODER(spoilt(-np.inf, slice(None)))),
        (ValueError, "has 29 classes, but the vocabulary has 30", lambda: DECODER(LOGITS[:, 1:])),
        (ValueError, r"must be \[T, C\]", lambda: DECODER(LOGITS[0])),
        (ValueError, "input_lengths must be in", lambda: DECODER(LOGITS[None], [999])),
        (ValueError, "row 1 has 2 frames", lambda: DECODER([LOGITS, LOGITS[:2]], [3, 3])),
        (ValueError, r"chunk must have shape \[T, C\]", lambda: DECODER.stream().feed([LOGITS])),
        (TypeError, "alpha is not one of the options", lambda: Decoder(LETTERS, alpha=1)),
        (ValueError, "beam_size must be from 1", lambda: Decoder(LETTERS, beam_size=0)),
        (ValueError, "lm_weight must be finite", lambda: Decoder(LETTERS, lm_weight=np.inf)),
        (TypeError, "must be a Vocabulary", lambda: Decoder("_|ab")),
        (ValueError, "another vocabulary", lambda: Decoder(LETTERS, phrases=OTHER_PHRASES)),
        (ValueError, "no weights to tune", lambda: DECODER.tune(LOGITS, None, "the red fox")),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


OTHER_PHRASES = Phrases("a", Vocabulary("_|a"))


def test_a_hugging_face_folder(tmp_path):
    logits = doubtful("the rad fox", "the red fox", LETTERS, behind=1)
    (tmp_path / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(LETTERS.tokens)}))
    assert Decoder.load(tmp_path)(logits).text == "THE RAD FOX"
    assert Decoder.load(tmp_path, phrases=["red"])(logits).text == "THE RED FOX"

    (tmp_path / "language_model").mkdir()
    (tmp_path / "language_model/3gram.arpa").write_text(arpa_text(MODEL))
    attributes = tmp_path / "language_model/attrs.json"
    attributes.write_text('{"alpha": 0.7, "beta": 1, "score_boundary": true}', encoding="utf-8-sig")
    decoder = Decoder.load(tmp_path, word_bonus=2)
    assert (decoder.lm_weight, decoder.word_bonus) == (0.7, 2)
    assert pickle.loads(pickle.dumps(decoder))(logits).text == "THE RED FOX"
    attributes.write_text('{"alpha": "high"}')
    with pytest.raises(ValueError, match=r"attrs\.json: it must be JSON with numbers"):
        Decoder.load(tmp_path)


def test_tuning_finds_the_weight_that_mends_the_text(tmp_path):
    logits = doubtful("the rad fox", "the red fox", LETTERS, behind=8)
    decoder = Decoder(LETTERS, lm=load(tmp_path, MODEL, LETTERS))
    tuned = decoder.tune([logits], None, ["The red fox."])
    assert (decoder(logits).text, tuned(logits).text) == ("THE RAD FOX", "THE RED FOX")
    assert tuned.lm_weight > decoder.lm_weight == 0.5
    assert decoder.tune(logits, None, "the rad fox").lm_weight == 0.5
    with pytest.raises(ValueError, match="a text for each row, got 2 for 1"):
        decoder.tune(logits, None, ["a", "b"])


def streamed(decoder, logits, chunk):
    """The words, and the most frames that one waited to be final."""
    stream, words, longest_wait = decoder.stream(), [], 0
    for start in range(0, len(logits), chunk):
        final, partial = stream.feed(logits[start : start + chunk])
        words += final
        longest_wait = max([longest_wait, *(start - word.end for word in partial)])
    rest = stream.finish()
    assert rest == partial
    return words + rest, longest_wait


PIECES = Vocabulary(["<blk>", "▁", *"abcdefghijklmnopqrstuvwxyz", "▁b", "▁k", "a▁c"])


@pytest.mark.parametrize("chunk", [37, 1500])
@pytest.mark.parametrize("vocabulary", [LETTERS, PIECES], ids=["letters", "pieces"])
def test_a_long_recording_whole_and_in_chunks(vocabulary, chunk):
    sentences = random_sentences(40, 0)
    sentences[9] += 12 * "."  # A long silence.
    logits, spans = speak(".".join(sentences), vocabulary)
    decoder = Decoder(vocabulary)
    whole = decoder(logits)
    assert len(logits) > 4096
    assert whole.text.lower() == " ".join(sentences).replace(".", "")
    assert spans_of(whole.words) == spans
    words, longest_wait = streamed(decoder, logits, chunk)
    assert [word[:3] for word in words] == [word[:3] for word in whole.words]
    assert longest_wait <= 200


def test_characters_that_are_split_into_bytes_are_final_only_when_whole():
    vocabulary = Vocabulary(["<pad>", "▁", "▁a", *(f"<0x{byte:02X}>" for byte in range(128, 256))])
    logits = heard(12 * "水火。", vocabulary)
    words, _ = streamed(Decoder(vocabulary), logits, 3)
    assert [word.text for word in words] == 12 * ["水", "火。"]


def test_a_streams_memory_does_not_grow():
    stream, sizes = DECODER.stream(), []
    for chunk in [speak(" ".join(random_sentences(2, 0)) + ".")[0], np.eye(30)[[0] * 300] * 20] * 6:
        stream.feed(chunk)
        sizes.append(len(pickle.dumps(stream)))
    assert max(sizes[-2:]) <= max(sizes[:2]) + 200


def test_a_refused_chunk_loses_nothing_and_a_finished_stream_takes_no_more():
    stream = DECODER.stream()
    assert stream.feed(LOGITS[:0]) == ([], [])
    stream.feed(LOGITS[:40])
    with pytest.raises(ValueError, match="the chunk has NaN"):
        stream.feed(spoilt(np.nan))
    stream.feed(LOGITS[40:])
    assert spans_of(stream.finish()) == SPANS
    with pytest.raises(ValueError, match="finished"):
        stream.feed(LOGITS)


@pytest.mark.parametrize("seed", range(3))
def test_any_logits_stream_to_words_in_order(seed):
    rng = np.random.default_rng(seed)
    logits = rng.standard_normal((600, 4), np.float32) * 10.0 ** (seed - 1)
    logits[rng.random(logits.shape) < [0.3, 0.3, 0.3, 0]] = -np.inf
    words, _ = streamed(Decoder(Vocabulary("_|ab")), logits, 23)
    times = [time for word in words for time in (word.start, word.end - 1)]
    assert len(words) > 10 and times == sorted(times) and times[-1] < 600
