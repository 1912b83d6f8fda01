"""A small reader of digit lines, with convolutions, a two-way LSTM, dropout and two losses."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from digit_lines import BLANK, WIDTH, Lines
from flax.training.train_state import TrainState

import jax_miops
from jax_miops.linen import RNN, Bidirectional, Dropout


class Reader(nn.Module):
    """Gives class scores for each column, and one score for whether the line has a zero in it."""

    @nn.compact
    def __call__(
        self, columns: jax.Array, widths: jax.Array, training: bool
    ) -> tuple[jax.Array, jax.Array]:
        dropout = Dropout(0.1, deterministic=not training)
        strokes = nn.relu(nn.Conv(48, (3,))(columns))
        shapes = nn.relu(nn.Conv(64, (5,))(dropout(strokes)))
        lstm = Bidirectional(RNN(nn.OptimizedLSTMCell(32)), RNN(nn.OptimizedLSTMCell(32)))
        context = lstm(dropout(shapes), seq_lengths=widths)
        features = dropout(jax_miops.cat([shapes, context], axis=-1))
        is_real = jnp.arange(WIDTH) < widths[:, None]
        has_zero = nn.Dense(1)(features)[..., 0].max(-1, where=is_real, initial=-jnp.inf)
        return nn.Dense(BLANK + 1)(features), has_zero


def new_state(lines: Lines, steps: int) -> TrainState:
    model = Reader()
    params = jax.jit(model.init, static_argnums=3)(
        jax.random.key(0), lines.columns, lines.widths, False
    )
    schedule = optax.cosine_decay_schedule(6e-3, steps)
    return TrainState.create(apply_fn=model.apply, params=params, tx=optax.adamw(schedule))


@jax.jit
def train_step(state: TrainState, lines: Lines) -> tuple[TrainState, jax.Array]:
    def loss_of(params: dict) -> jax.Array:
        rngs = {"dropout": jax.random.fold_in(jax.random.key(1), state.step)}
        logits, has_zero = state.apply_fn(params, lines.columns, lines.widths, True, rngs=rngs)
        text = jax_miops.ctc_loss(logits, lines.digits, lines.widths, lines.counts, blank=BLANK)
        answers = jnp.where((lines.digits == 0).any(-1), 1, -1)
        return text.mean() + jax_miops.soft_margin_loss(has_zero, answers)

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss
