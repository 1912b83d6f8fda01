"""Cuts each row's lattice into tiles, and walks through some of them a chunk at a time."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jax_miops.ops.transducer.arguments import Transcripts

State = TypeVar("State")

# Smaller tiles would follow the lengths and the likely paths more closely. But each tile has a
# copy of its frames' and labels' vectors, and a gradient for them.
_MOST_FRAMES, _MOST_COLUMNS = 16, 8


class Tiling(NamedTuple):
    """Tiles are numbered by row, then by frame, then by column."""

    frames: int
    columns: int
    height: int  # A tile's frames.
    width: int  # Its columns.

    @classmethod
    def of(cls, frames: int, columns: int) -> "Tiling":
        height, width = even_part(frames, _MOST_FRAMES), even_part(columns, _MOST_COLUMNS)
        return cls(frames, columns, height, width)

    @property
    def down(self) -> int:
        return ceil_div(self.frames, self.height)

    @property
    def across(self) -> int:
        return ceil_div(self.columns, self.width)

    def real_tiles(self, transcripts: Transcripts) -> jax.Array:
        """`[B, tiles]`: whether each has a cell within its row's lengths."""
        tiles = jnp.arange(self.down * self.across, dtype=jnp.int32)[None]
        has_frame = tiles // self.across * self.height < transcripts.input_lengths
        return has_frame & (tiles % self.across * self.width <= transcripts.label_lengths.clip(0))

    def cut(self, cells: jax.Array) -> jax.Array:
        """From `[B, T, U + 1, K]` to `[B, tiles, height, width, K]`."""
        rows, *_, size = cells.shape
        more = self.down * self.height - self.frames, self.across * self.width - self.columns
        cells = jnp.pad(cells, ((0, 0), (0, more[0]), (0, more[1]), (0, 0)))
        tiles = cells.reshape(rows, self.down, self.height, self.across, self.width, size)
        return tiles.swapaxes(2, 3).reshape(rows, -1, self.height, self.width, size)

    def uncut(self, tiles: jax.Array) -> jax.Array:
        rows, *_, size = tiles.shape
        tiles = tiles.reshape(rows, self.down, self.across, self.height, self.width, size)
        cells = tiles.swapaxes(2, 3).reshape(rows, self.down * self.height, -1, size)
        return jax.lax.slice(cells, (0, 0, 0, 0), (rows, self.frames, self.columns, size))


class Chunk(NamedTuple):
    """The tiles of one step. The last step's spare places repeat a tile, and are not in use."""

    tiling: Tiling
    row: jax.Array
    tile: jax.Array  # Within its row.
    is_used: jax.Array

    @property
    def down(self) -> jax.Array:
        return self.tile // self.tiling.across

    @property
    def across(self) -> jax.Array:
        return self.tile % self.tiling.across

    def transcripts(self, whole: Transcripts) -> Transcripts:
        """Each tile as a little row of its own. A spare one has no frames."""
        height, width = self.tiling.height, self.tiling.width
        frames = whole.input_lengths[self.row] - self.down[:, None] * height
        counts = whole.label_lengths[self.row] - self.across[:, None] * width
        labels = jnp.pad(whole.labels, ((0, 0), (0, 1)))
        return Transcripts(
            self._take(labels, self.across, width, whole.label_lengths),
            jnp.where(self.is_used[:, None], frames.clip(0, height), 0),
            counts.clip(0, width),
        )

    def encoder(self, whole: jax.Array, transcripts: Transcripts) -> jax.Array:
        return self._take(whole, self.down, self.tiling.height, transcripts.input_lengths - 1)

    def predictor(self, whole: jax.Array, transcripts: Transcripts) -> jax.Array:
        return self._take(whole, self.across, self.tiling.width, transcripts.label_lengths)

    def put(self, whole: jax.Array, parts: jax.Array) -> jax.Array:
        """Sets these tiles in an array of `[B, tiles, ...]`."""
        rows = self._rows_or_past_the_end(self.is_used, whole)
        return whole.at[rows, self.tile].set(parts, mode="drop", unique_indices=True)

    def add(self, whole: jax.Array, block: jax.Array, parts: jax.Array) -> jax.Array:
        """Adds each tile's part to `whole[row, block]`, with the same bits on every run.

        Several tiles share a block, and a GPU would scatter them in any order. So a matrix product
        sums those first, and only the first of them is scattered.
        """
        same = (self.row[:, None] == self.row[None]) & (block[:, None] == block[None])
        same &= self.is_used[None]
        is_first = self.is_used & ~jnp.tril(same, -1).any(1)
        flat = parts.reshape(parts.shape[0], -1)
        # In the product, 0 times one row's NaN would spoil all the others.
        is_finite = jnp.isfinite(flat)
        sums = jnp.matmul(
            same.astype(flat.dtype),
            jnp.where(is_finite, flat, 0),
            precision="highest",
            preferred_element_type=whole.dtype,
        )
        is_spoilt = (same & ~is_finite.all(1)[None]).any(1, keepdims=True)
        rows = self._rows_or_past_the_end(is_first, whole)
        # Otherwise XLA works these two out again for each element that it scatters.
        rows, is_spoilt = jax.lax.optimization_barrier((rows, is_spoilt))
        sums = jnp.where(is_spoilt, jnp.nan, sums).reshape(parts.shape)
        return whole.at[rows, block].add(sums, mode="drop", unique_indices=True)

    def _take(self, whole: jax.Array, block: jax.Array, size: int, last: jax.Array) -> jax.Array:
        """Past a row's `last` position this repeats that one, so padding is never read."""
        positions = block[:, None] * size + jnp.arange(size, dtype=jnp.int32)[None]
        positions = jnp.minimum(positions, last[self.row].clip(0))
        return whole.at[self.row[:, None], positions].get(mode="clip")

    def _rows_or_past_the_end(self, is_kept: jax.Array, whole: jax.Array) -> jax.Array:
        past_the_end = whole.shape[0] + jnp.arange(self.row.size, dtype=jnp.int32)
        return jnp.where(is_kept, self.row, past_the_end)


def for_each_chunk(
    tiling: Tiling,
    is_wanted: jax.Array,
    size: int,
    steps: jax.Array,
    body: Callable[[Chunk, State], State],
    state: State,
) -> State:
    """Takes the wanted ones of `[B, tiles]` in order, `size` at a time, for `steps` steps."""
    per_row = is_wanted.shape[1]
    wanted_so_far = jnp.cumsum(is_wanted.ravel(), dtype=jnp.int32)
    count = wanted_so_far[-1]
    tiles = jnp.arange(is_wanted.size, dtype=jnp.int32)
    places = jnp.where(is_wanted.ravel(), wanted_so_far - 1, is_wanted.size + tiles)
    order = jnp.zeros_like(places).at[places].set(tiles, mode="drop", unique_indices=True)

    def step(index: jax.Array, state: State) -> State:
        places = index * size + jnp.arange(size, dtype=jnp.int32)
        tiles = order[jnp.minimum(places, count - 1).clip(0)]
        return body(Chunk(tiling, tiles // per_row, tiles % per_row, places < count), state)

    return jax.lax.fori_loop(jnp.zeros_like(steps), steps, step, state)


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


def even_part(total: int, most: int) -> int:
    """The size, up to `most`, that covers the total in the fewest parts with the least to spare."""
    if jax.export.is_symbolic_dim(total):
        return most
    return ceil_div(total, ceil_div(total, most))
