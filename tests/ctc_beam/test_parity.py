"""Searches that prune, against the reference."""

import functools
import itertools

import jax
import numpy as np
import pytest
from harness import assert_close, assert_same_bits, in_float64, normal, on_kernels

import jax_miops
from ctc_beam.brute_force import Model

pytestmark = [pytest.mark.parity, pytest.mark.waves]


@functools.cache
def language(classes):
    """A model and phrases, for a vocabulary of letters and then word pieces."""
    spellings = ["".join(s) for n in range(1, 6) for s in itertools.product("|abcd", repeat=n)]
    vocabulary = jax_miops.Vocabulary(["_", *spellings[: classes - 1]])
    words = [word for word in spellings[:150:2] if "|" not in word]
    phrases = jax_miops.Phrases({"a b": 4, "ddd": 3, "b cab a": 25, "d": -2}, vocabulary)
    return {"lm": Model(words, 3).load(vocabulary), "phrases": phrases}


def check(logits, lengths, parts=("lm", "phrases"), tables=None, **options):
    def search(ops, logits, lengths, given):
        return ops.ctc_beam_search(logits, lengths, **given, **options)[:-1]

    given = {name: (tables or language(logits.shape[-1]))[name] for name in parts}
    actual, expected = (
        run(search, logits, np.int32(lengths), given) for run in (on_kernels, in_float64)
    )
    assert actual[2].dtype == (np.float64 if logits.dtype == np.float64 else np.float32)
    assert (actual[2][:, 0] > -np.inf).all()
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, ulps=16, atol=1e-11 if logits.dtype == np.float64 else 2e-5)


@pytest.mark.parametrize("apply_softmax", [True, False])
def test_every_dtype(dtype, apply_softmax):
    logits = normal(0, (3, 30, 9), dtype, scale=4)
    check(logits, [30, 17, 1], beam_size=6, nbest=4, apply_softmax=apply_softmax)


@pytest.mark.parametrize("parts", [(), ("lm",), ("phrases",)], ids=str)
@pytest.mark.parametrize("threshold", [0, 3.0, 14.0])
def test_thresholds(parts, threshold):
    logits = normal(1, (2, 60, 6), scale=4)
    logits[:, ::3, 0] += 20  # Frames with no token.
    check(logits, [60, 41], parts, beam_size=5, nbest=5, beam_threshold=threshold)


@pytest.mark.boundary
@pytest.mark.parametrize(
    ("beam_size", "classes", "frames"),
    [(1, 40, 9), (32, 33, 6), (33, 63, 4), (64, 1025, 3), (256, 7, 7), (256, 300, 2), (4, 3001, 3)],
)
@pytest.mark.slow
def test_sizes_around_teams_rounds_and_shared_memory(beam_size, classes, frames):
    logits = normal(2, (2, frames, classes))
    check(logits, [frames, 1], beam_size=beam_size, nbest=beam_size, beam_threshold=np.inf)


@pytest.mark.boundary
@pytest.mark.parametrize("run", [on_kernels, in_float64])
def test_ties_go_to_the_unextended_and_then_to_the_lower_class(run):
    def search(ops, logits):
        return ops.ctc_beam_search(logits, blank=2, beam_size=4, nbest=4).labels

    assert run(search, np.zeros((1, 50), np.float32)).tolist() == [[-1], [0], [1], [3]]


@pytest.mark.boundary
@pytest.mark.parametrize("run", [on_kernels, in_float64])
def test_bad_rows_are_marked_and_touch_no_other(run):
    def search(ops, logits, lengths):
        first = ops.ctc_beam_search(logits, lengths, nbest=2, max_labels=3)
        return first[:-1], ops.ctc_beam_search(logits[:, :1], state=first.state, nbest=2)[:-1]

    logits = np.tile(np.float32([0, 30, 0]), (8, 3, 1))
    logits[0, 1, 0], logits[1, 2, 2], logits[2, 2] = np.nan, np.inf, np.nan
    logits[3:5, 1], logits[4, 2, 0] = -np.inf, np.nan
    for labels, lengths, *scores in run(search, logits, np.int32([3, 3, 2, 3, 3, 4, -1, 3])):
        assert lengths.T.tolist() == [[-1, -1, 1, 0, -1, -1, -1, 1], [-1, -1, 0, 0, -1, -1, -1, 0]]
        assert ((labels == 1) == (np.arange(3) < lengths[..., None])).all()
        assert (np.isnan(scores) == (lengths == -1)).all()
        assert ((scores[0] == -np.inf) == (lengths == 0)).all()


@pytest.mark.boundary
@pytest.mark.parametrize("beam_size", [7, 40])
@pytest.mark.parametrize("max_labels", [24, 5, 0])
def test_a_stream_equals_one_call_on_its_frames_so_far(beam_size, max_labels):
    def search(ops, logits, lengths, given):
        search = functools.partial(ops.ctc_beam_search, beam_size=beam_size, nbest=3, **given)

        def take_chunk(state, start):
            chunk = jax.lax.dynamic_slice_in_dim(logits, start, 8, 1)
            result = search(chunk, (lengths - start).clip(0, 8), state=state)
            return result.state, (
                result,
                search(logits, lengths.clip(0, start + 8), max_labels=max_labels),
            )

        first = search(logits[:, :0], max_labels=max_labels).state
        return jax.lax.scan(take_chunk, first, np.arange(0, 24, 8))[1], search(logits, lengths)

    logits = normal(3, (2, 24, 9), scale=4)
    (streamed, at_once), whole = on_kernels(search, logits, np.int32([24, 11]), language(9))
    jax.tree.map(assert_same_bits, streamed, at_once)
    assert_same_bits(streamed.labels[-1], whole.labels[..., :max_labels])
    assert_same_bits(streamed.lengths[-1], whole.lengths)
    assert whole.lengths[0].min() > 5


@pytest.mark.parametrize("run", [on_kernels, in_float64])
def test_a_state_of_zeros_starts_a_row_again(run):
    def search(ops, logits):
        search = functools.partial(ops.ctc_beam_search, logits, beam_size=4, nbest=4, max_labels=5)
        first = search()
        return first[:-1], search(state=first.state.at[1].set(0))[:-1]

    for first, again in zip(*run(search, normal(6, (2, 5, 4))), strict=True):
        assert_same_bits(again[1], first[1])


def test_the_kernel_and_the_reference_can_take_each_others_state():
    logits, given = normal(4, (2, 20, 9), scale=4), language(9) | {"beam_size": 6, "nbest": 6}
    whole = jax_miops.ctc_beam_search(logits, **given)
    for first, second in itertools.permutations([jax_miops, jax_miops.reference]):
        state = first.ctc_beam_search(logits[:, :10], max_labels=20, **given).state
        result = second.ctc_beam_search(logits[:, 10:], state=state, **given)
        jax.tree.map(functools.partial(assert_close, atol=2e-5), result[:-1], whole[:-1])


@pytest.mark.parametrize("kept", [(), ("lm",), ("phrases",)], ids=str)
def test_a_stream_may_go_on_without_its_model_or_its_phrases(kept):
    logits, sizes = normal(5, (4, 16, 9), scale=4), {"beam_size": 6, "nbest": 6}
    state = jax_miops.ctc_beam_search(logits[:, :8], max_labels=16, **language(9), **sizes).state
    check(logits[:, 8:], [8, 3, 2, 1], kept, state=np.asarray(state), **sizes)


@pytest.mark.boundary
def test_a_row_with_more_words_than_the_cpu_remembers():
    check(normal(6, (1, 50, 31)), [50], beam_size=12, nbest=12, beam_threshold=np.inf)


@pytest.mark.parametrize(
    ("classes", "favoured", "parts", "options"),
    [
        (6, [0], ("lm", "phrases"), {"lm_weight": 1.5}),
        (6, [0], ("lm", "phrases"), {"lm_weight": -0.5}),
        (31, [0, 3, 4, 5, 13], ("phrases",), {}),  # "b", "c", "d" and "ab" spell the phrases.
        (6, [0, 1], ("phrases",), {"beam_size": 8, "beam_threshold": 4}),
    ],
    ids=["letters", "negative weight", "pieces", "equal futures"],
)
def test_what_the_kernels_skip_could_not_enter_a_full_beam(classes, favoured, parts, options):
    logits = normal(7, (24, 25, classes), scale=1.5)
    logits[..., favoured] += 3  # The blank is likely, so many extensions are close calls.
    check(logits, [25] * 24, parts, **{"beam_size": 4, "nbest": 4, "unknown_score": -3} | options)


@pytest.mark.boundary
def test_a_wide_beam_whose_frames_take_several_batches():
    check(normal(10, (2, 7, 31), scale=2), [7, 5], beam_size=100, nbest=100, lm_weight=1.5)


@pytest.mark.boundary
@pytest.mark.slow
def test_the_last_of_many_hopeless_tokens_may_win():
    """Only the delimiter closes a word, and so gains the word bonus."""
    vocabulary = jax_miops.Vocabulary(
        ["_", "|", *map("".join, itertools.product("abcd", repeat=4))][:200]
    )
    logits = normal(11, (1, 2, 200), scale=2)
    logits[0, 1, 1] = logits[0, 1].min() - 1
    tables = {"lm": Model(["aaaa"], 1).load(vocabulary)}
    check(logits, [2], ["lm"], tables, beam_size=256, nbest=256, beam_threshold=50, word_bonus=30)


def of_every_kind():
    """Both cases, marks, Han that a model cuts, and the bytes of one more character."""
    pieces = [
        "▁",
        "a",
        "A",
        "▁a",
        "'",
        ".",
        "a.▁a",
        "水",
        "火",
        "水火。",
        "<0xE6>",
        "<0xB0>",
        "<0xB4>",
    ]
    vocabulary = jax_miops.Vocabulary(["<pad>", *pieces])
    model = Model(["a", "aa", "'a", "a.", "水", "水火", "火a"], 3)
    phrases = jax_miops.Phrases({"Aa": 3.3, "a a": 2.1, "火水": 4.2}, vocabulary)
    return {"lm": model.load(vocabulary), "phrases": phrases}


@pytest.mark.boundary
@pytest.mark.parametrize("beam_size", [5, 40])
@pytest.mark.parametrize("unknown_score", [None, -np.inf])
def test_every_kind_of_token(beam_size, unknown_score):
    logits = normal(8, (2, 80 // beam_size + 3, 14), scale=3)
    options = {"beam_size": beam_size, "nbest": 2, "unknown_score": unknown_score}
    check(logits, [logits.shape[1], 4], tables=of_every_kind(), **options)


@pytest.mark.boundary
def test_phrases_add_tokens_to_a_frame_that_is_full():
    check(normal(9, (2, 6, 90), scale=2), [6, 3], beam_size=3, nbest=3, beam_threshold=5.0)


@pytest.mark.boundary
def test_no_table_or_state_can_crash_or_hang_the_search():
    logits, given = normal(5, (2, 6, 14)), of_every_kind()
    search = jax.jit(lambda given: jax_miops.ctc_beam_search(logits, beam_size=8, nbest=8, **given))
    given = given | {"state": search(given).state}
    arrays, tree = jax.tree.flatten(given)
    rng = np.random.default_rng(0)
    for _ in range(60):
        spoilt = [np.array(array) for array in arrays]
        for words in (array.reshape(-1).view(np.uint32) for array in spoilt):
            wild = np.uint32([0, 1, 2, 9, 2**31 - 1, 2**31, 2**32 - 1, 0x7FF00000, 0x7F800000])
            is_changed = rng.random(words.size) < rng.choice([0, 0.02, 0.3])
            words[is_changed] = rng.choice(np.append(wild, rng.choice(words, 9)), is_changed.sum())
        lengths = search(jax.tree.unflatten(tree, spoilt)).lengths
        assert (lengths >= -1).all()
