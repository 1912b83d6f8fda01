"""Trains a transducer to read lines of handwritten digits, and tests it on unseen digits."""

import argparse

import flax.linen as nn
import jax
import jax.numpy as jnp
import jiwer
import numpy as np
import optax
from digit_lines import BLANK, MOST_DIGITS, WIDTH, Lines, load_scans
from flax.training.train_state import TrainState
from tqdm import trange

import jax_miops

BATCH, TEST_LINES, SHOWN_LINES = 32, 1000, 6
FEATURES, STRIDE = 64, 3
FRAMES = WIDTH // STRIDE


class Transducer(nn.Module):
    def setup(self) -> None:
        self.layers = [nn.Conv(48, (3,)), nn.Conv(96, (5,), STRIDE), nn.Conv(FEATURES, (3,))]
        self.last_digit = nn.Embed(BLANK + 1, FEATURES)
        # These two let it tell a repeated digit from the one that it has just written.
        self.frame, self.count = nn.Embed(FRAMES, FEATURES), nn.Embed(MOST_DIGITS + 1, FEATURES)
        self.output = nn.Dense(BLANK + 1)

    def __call__(self, columns: jax.Array) -> jax.Array:
        """Touches every layer, for `init`."""
        return self.join(self.encode(columns), self.predict(jnp.array(BLANK), jnp.array(0)))

    def encode(self, x: jax.Array) -> jax.Array:
        for layer in self.layers[:-1]:
            x = nn.relu(layer(x))
        return self.layers[-1](x) + self.frame(jnp.arange(FRAMES))

    def predict(self, last_digit: jax.Array, count: jax.Array) -> jax.Array:
        return self.last_digit(last_digit) + self.count(count)

    def join(self, e: jax.Array, p: jax.Array) -> jax.Array:
        return self.output(nn.relu(e + p))


def frames_of(lines: Lines) -> jax.Array:
    return (lines.widths + STRIDE - 1) // STRIDE


@jax.jit
def train_step(state: TrainState, lines: Lines) -> tuple[TrainState, jax.Array]:
    def loss_of(params: dict) -> jax.Array:
        model = Transducer().bind(params)
        last_digits = jnp.pad(lines.digits.clip(0), ((0, 0), (1, 0)), constant_values=BLANK)
        return jax_miops.transducer_joint_loss(
            lambda e, p: Transducer().apply(params, e, p, method="join"),
            model.encode(lines.columns),
            model.predict(last_digits, jnp.arange(MOST_DIGITS + 1)),
            lines.digits,
            frames_of(lines),
            blank=BLANK,
        ).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss


def decode(params: dict, columns: jax.Array, frames: jax.Array) -> jax.Array:
    """Reads one line greedily: a blank moves to the next frame, and a digit stays on this one."""
    encoded = Transducer().apply(params, columns, method="encode")

    def step(node: tuple, _: None) -> tuple[tuple, jax.Array]:
        t, count, last_digit = node
        model = Transducer().bind(params)
        best = model.join(encoded[t], model.predict(last_digit, count)).argmax()
        writes = (best != BLANK) & (t < frames) & (count < MOST_DIGITS)
        node = t + ~writes, count + writes, jnp.where(writes, best, last_digit)
        return node, jnp.where(writes, best, -1)

    return jax.lax.scan(step, (0, 0, BLANK), length=FRAMES + MOST_DIGITS)[1]


def as_text(digits: np.ndarray | jax.Array) -> list[str]:
    return ["".join(str(digit) for digit in row if digit >= 0) for row in digits.tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    rng = np.random.default_rng(0)
    train_scans, test_scans = load_scans()
    params = jax.jit(Transducer().init)(jax.random.key(0), train_scans.compose(rng, 1).columns)
    optimiser = optax.adamw(optax.cosine_decay_schedule(8e-3, steps))
    state = TrainState.create(apply_fn=None, params=params, tx=optimiser)
    for step in (progress := trange(steps)):
        state, loss = train_step(state, train_scans.compose(rng, BATCH))
        if step % 25 == 0:
            progress.set_postfix(loss=f"{loss:.3f}")

    lines = test_scans.compose(rng, TEST_LINES)
    written = jax.jit(jax.vmap(decode, (None, 0, 0)))(state.params, lines.columns, frames_of(lines))
    truth, read = as_text(lines.digits), as_text(written)
    for expected, actual in zip(truth[:SHOWN_LINES], read, strict=False):
        print(f"  {expected:8} read as {actual}")
    print(f"Character error rate: {jiwer.cer(truth, read):.2%}")


if __name__ == "__main__":
    main()
