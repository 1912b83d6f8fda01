"""What users rely on beyond the scores themselves."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_same_bits, normal, targets_in
from jax.sharding import AxisType

import jax_miops
from ctc_beam.brute_force import Model
from ctc_beam.table import LM, PHRASES, VOCABULARY
from jax_miops import Phrases, ctc_beam_search

LOGITS = normal(0, (8, 12, len(VOCABULARY)), scale=3)


def spoken(*frames):
    """Logits from a token for each frame, or a mapping from tokens to scores."""
    logits = np.full((len(frames), len(VOCABULARY)), -40, np.float32)
    for row, frame in zip(logits, frames, strict=True):
        for token, score in ({frame: 0} if isinstance(frame, str) else frame).items():
            row[VOCABULARY.tokens.index(token)] = score
    return logits


def text_of(logits, **options):
    return VOCABULARY.decode(ctc_beam_search(logits, **options).labels[0])


def test_one_vmap_tunes_the_weights_with_one_kernel_call():
    def search(weights):
        names = ["lm_weight", "word_bonus", "unknown_score", "beam_threshold"]
        return ctc_beam_search(LOGITS, lm=LM, **dict(zip(names, weights, strict=True)))

    grid = np.float32([[0.5, 1.5, -23, 14], [2, -1, -3, 5], [0.5, 1.5, -23, -1]])
    compiled = jax.jit(jax.vmap(search)).lower(grid).compile()
    assert targets_in(compiled.as_text()) == ["miops_ctc_beam"]
    results = compiled(grid)
    for i in range(2):
        for actual, expected in zip(results[:-1], search(grid[i])[:-1], strict=True):
            assert_same_bits(actual[i], expected)
    assert (results.lengths[2] == -1).all()


@pytest.mark.parity
@pytest.mark.boundary
def test_a_state_that_is_not_used_gets_no_labels():
    def search(state):
        return ctc_beam_search(LOGITS, lm=LM, nbest=3, state=state)

    state = ctc_beam_search(LOGITS, lm=LM).state
    whole = search(state)
    state_type = "x".join(map(str, whole.state.shape))
    for fields in range(6), range(5), [0], [2]:
        lowered = jax.jit(lambda state, fields=fields: [search(state)[i] for i in fields]).lower(
            state
        )
        assert (state_type in lowered.as_text()) == (len(fields) == 6)
        assert set(targets_in(lowered.as_text())) == {"miops_ctc_beam"}
        jax.tree.map(assert_same_bits, lowered.compile()(state), [whole[i] for i in fields])


def test_empty_labels_do_not_send_the_search_to_python():
    def start(logits):
        result = ctc_beam_search(logits[:, :0], lm=LM)
        return result.labels, result.state

    assert targets_in(jax.jit(start).lower(LOGITS).compile().as_text()) == ["miops_ctc_beam"]


def test_tables_are_arguments_and_not_constants():
    def search(logits, lm, phrases):
        return ctc_beam_search(logits, lm=lm, phrases=phrases)

    step = jax.jit(search)
    assert all(each.dtype != np.uint32 for each in step.trace(LOGITS, LM, PHRASES).jaxpr.consts)
    step(LOGITS, LM, PHRASES)
    with jax.no_tracing():
        step(LOGITS, LM, jax.device_get(Phrases(["he", "a b c"], VOCABULARY)))


@pytest.mark.parametrize("logits_axis", [0, None])
def test_vmap_gives_each_row_its_own_phrases(logits_axis):
    def search(logits, phrases):
        return ctc_beam_search(logits, phrases=phrases).scores

    lists = [Phrases(each, VOCABULARY) for each in (["a"], ["b", "c d"])]
    stacked = jax.tree.map(lambda *tables: np.stack(tables), *lists)
    rows = np.stack([spoken("a"), spoken("c")] if logits_axis == 0 else [spoken("a")] * 2)
    actual = jax.vmap(search, (logits_axis, 0))(rows if logits_axis == 0 else rows[0], stacked)
    np.testing.assert_allclose(actual, [[2.5], [0]], atol=1e-6)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_sharded_batch_reads_whole_tables(axis_type):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows", axis_types=(axis_type,))
    options = {"lm": LM, "phrases": PHRASES, "lm_weight": 0.75}
    logits = jax.device_put(LOGITS, jax.NamedSharding(mesh, jax.P("rows")))
    given = jax.device_put(options, jax.NamedSharding(mesh, jax.P()))

    def twice(logits, given):
        return ctc_beam_search(logits, state=ctc_beam_search(logits, **given).state, **given)

    compiled = jax.jit(twice).lower(logits, given).compile()
    assert "all-gather" not in compiled.as_text()
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(twice)(LOGITS, options)
    jax.tree.map(assert_same_bits, compiled(logits, given), expected)


def test_lm_scores_are_the_models():
    best = ctc_beam_search(LOGITS[0], lm=LM, nbest=8, unknown_score=-3)
    texts = VOCABULARY.decode(best.labels)
    unknown = [sum(word not in [*"abcdefgh", "ab", "cab"] for word in t.split()) for t in texts]
    expected = [LM.score(text) - 3 * count for text, count in zip(texts, unknown, strict=True)]
    np.testing.assert_allclose(best.lm_scores, expected, rtol=1e-6)
    assert len(set(texts)) == 8 and max(unknown) > 0


def test_a_phrase_survives_in_a_narrow_beam_while_it_is_spelt():
    logits = spoken(*({heard: 0, hot: -1.5} for heard, hot in zip("abcd", "klmn", strict=True)))
    assert text_of(logits, beam_size=2) == "abcd"
    assert text_of(logits, beam_size=2, phrases=Phrases({"KLMN": 10}, VOCABULARY)) == "klmn"


def test_half_a_phrase_with_a_huge_bonus_does_not_push_out_the_truth():
    logits = spoken({"a": 0, "k": -3}, {"b": 0, "l": -3}, "c", "d")
    logits[logits == -40] = -np.inf
    assert text_of(logits, phrases=Phrases({"klmn": 1000}, VOCABULARY)) == "abcd"


def test_phrases_may_change_within_a_stream():
    first, second = spoken("a", "|"), spoken({"b": 0, "c": -1})
    state = ctc_beam_search(first, phrases=Phrases(["a d"], VOCABULARY), max_labels=3).state
    assert text_of(second, phrases=Phrases(["c"], VOCABULARY), state=state) == "a c"


def test_a_stream_may_start_from_a_state_with_no_model():
    state = ctc_beam_search(LOGITS[:, :0]).state
    expected = ctc_beam_search(LOGITS, lm=LM)
    jax.tree.map(assert_same_bits, ctc_beam_search(LOGITS, lm=LM, state=state), expected)


def test_rivals_with_one_future_leave_room_for_the_word_that_wins():
    """Four doubtful words make 16 histories. The model then prefers an unlikely last word."""
    model = Model([*"abcd", "ef", "gh"], 1)
    model.weights = dict.fromkeys(model.weights, (-1, 0))
    doubtful = [frame for _ in range(4) for frame in ({"a": 0, "b": -0.1}, "|")]
    logits = spoken(*doubtful, {"e": 0, "g": -3}, "h")
    assert (
        text_of(logits, lm=model.load(VOCABULARY), beam_size=4, unknown_score=-23) == "a a a a gh"
    )


def test_long_rows_keep_their_precision():
    logits = np.tile(spoken({"a": 0, "_": -1}, {"b": 0, "_": -1}), (20_000, 1))
    best = ctc_beam_search(logits, beam_size=1, beam_threshold=0.5)
    assert best.lengths.tolist() == [40_000]
    np.testing.assert_allclose(best.ctc_scores, -40_000 * np.log1p(np.exp(-1)), rtol=1e-6)


@pytest.mark.parametrize("ops", [jax_miops, jax_miops.reference], ids=["op", "reference"])
@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (2, 5, 1), (2, 3, 4, 3)], ids=str)
def test_shapes(ops, shape):
    best = ops.ctc_beam_search(np.zeros(shape, np.float32), nbest=2)
    assert best.labels.shape == (*shape[:-2], 2, shape[-2])
    assert {each.shape for each in best[1:5]} == {(*shape[:-2], 2)}
    assert np.isfinite(best.scores[..., 0]).all()


def test_no_gradient_flows():
    def total(logits, weight):
        return ctc_beam_search(logits, lm=LM, lm_weight=weight).scores.sum()

    assert not any(map(jnp.any, jax.grad(total, (0, 1))(LOGITS, 0.5)))


def test_pickling():
    given = pickle.loads(pickle.dumps({"lm": LM, "phrases": PHRASES}))
    best = pickle.loads(pickle.dumps(ctc_beam_search(LOGITS, **given)))
    jax.tree.map(assert_same_bits, best, ctc_beam_search(LOGITS, lm=LM, phrases=PHRASES))


@pytest.mark.parametrize(
    ("error", "message", "phrases"),
    [
        (ValueError, "no token for 'z'", ["a z"]),
        (ValueError, "'AB' is given twice", {"ab": 1, "AB": 2}),
        (ValueError, "bonus of 'a' must be within", {"a": np.nan}),
        (TypeError, "bonus of 'a' must be a number", {"a": "5"}),
        (ValueError, "at most 64 words", ["a " * 65]),
        (TypeError, "must be a string", [3]),
    ],
)
def test_bad_phrases(error, message, phrases):
    with pytest.raises(error, match=message):
        Phrases(phrases, VOCABULARY)


def test_the_lines_of_a_file_as_people_save_it():
    lines = ["\ufeffA b\r\n", "\r\n", "  a\u00a0 B ", "nn"]
    expected = Phrases({"a b": 2.5, "nn": 2.5}, VOCABULARY)
    assert_same_bits(Phrases(lines, VOCABULARY).matches, expected.matches)
