"""The Keras drop-ins beside Keras's own."""

import jax
import numpy as np
import pytest
from harness import normal, python

keras = pytest.importorskip("keras")

from jax_miops.keras import CTC, ctc_loss  # noqa: E402

LOGITS = normal(0, (3, 9, 5), scale=2)
LABELS = np.int32([[1, 2, 2, 4], [3, 1, 0, 0], [0, 0, 0, 0]])


def assert_alike(ours, theirs, logits=LOGITS):
    """Two functions of the logits, in value and gradient."""

    def with_gradient(function):
        return jax.jit(lambda x: (function(x), jax.grad(lambda x: function(x).sum())(x)))(logits)

    for actual, expected in zip(with_gradient(ours), with_gradient(theirs), strict=True):
        assert jax.typeof(actual) == jax.typeof(expected)
        tolerance = max(1e-5, 2 * float(jax.numpy.finfo(actual.dtype).eps))
        np.testing.assert_allclose(np.float32(actual), np.float32(expected), tolerance, tolerance)


@pytest.mark.parametrize(
    ("blank", "dtype", "frames"), [(0, "float32", [9, 4, 2]), (4, "bfloat16", [99.0, 2.0, 0.0])]
)
def test_the_op(blank, dtype, frames):
    labels, lengths = (LABELS + blank) % 5, (np.int32([4, 2, 0]), np.array(frames))
    assert_alike(
        lambda x: ctc_loss(labels, x, *lengths, mask_index=blank),
        lambda x: keras.ops.ctc_loss(labels, x, *lengths, mask_index=blank),
        jax.numpy.asarray(LOGITS, dtype),
    )


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", None])
def test_the_loss(reduction):
    ours, theirs = CTC(reduction), keras.losses.CTC(reduction)
    assert ours.get_config() == theirs.get_config()
    weights = np.float32([1, 0.5, 2])
    assert_alike(lambda x: ours(LABELS, x, weights), lambda x: theirs(LABELS, x, weights))


def test_a_row_that_no_path_can_spell():
    assert ctc_loss([[1, 1]], np.zeros((1, 2, 3), np.float32), [2], [2]) == 1e5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CTC()(LABELS[:2], LOGITS), r"y_true and y_pred must have shapes \[B, L\]"),
        (lambda: CTC()(LABELS[:, ::-1], LOGITS), "differ from blank .* row 1 has 0"),
        (lambda: ctc_loss(LABELS, LOGITS[0], [1] * 3, [1] * 3), "target and output must have"),
        (lambda: ctc_loss(LABELS, LOGITS, [1] * 3, [[1]] * 3), "output_length must have shape"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_model_trains_as_with_keras_and_saves_and_loads(tmp_path):
    def trained(loss):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((None, 5)), keras.layers.Dense(5)])
        model.compile("sgd", loss)
        return model, model.fit(LOGITS, LABELS, epochs=3, verbose=0).history["loss"]

    model, losses = trained(CTC("sum"))
    assert losses == pytest.approx(trained(keras.losses.CTC("sum"))[1], rel=1e-5)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (type(loaded.loss), loaded.loss.reduction) == (CTC, "sum")
    assert loaded.test_on_batch(LOGITS, LABELS) < losses[-1]


def test_the_op_in_a_functional_model_saves_and_loads(tmp_path):
    arrays = [(LABELS + 4) % 5, LOGITS, np.int32([4, 2, 0]), np.int32([9, 4, 2])]
    inputs = [keras.Input(array.shape[1:], dtype=array.dtype.name) for array in arrays]
    keras.Model(inputs, ctc_loss(*inputs, mask_index=4)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.output_shape == (None,)
    np.testing.assert_allclose(loaded(arrays), ctc_loss(*arrays, mask_index=4), rtol=1e-6)


@pytest.mark.slow
def test_another_backend_is_refused():
    result = python("-c", "import jax_miops.keras", env={"KERAS_BACKEND": "numpy"}, check=False)
    assert "Set KERAS_BACKEND=jax" in result.stderr
