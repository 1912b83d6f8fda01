"""The two passes of the joint form, which never hold more than a chunk of the logits.

Forward, a loop runs the joint on a chunk of tiles at a time, and keeps only each cell's arcs. The
lattice turns those into the loss and the occupancy. Backward, a second loop runs the joint again,
and pulls each chunk's gradient back through it. Both leave out tiles of padding, and the second
also those that almost no path visits.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_miops._core.arguments import compute_dtype
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.transducer import cells
from jax_miops.ops.transducer.arguments import Transcripts
from jax_miops.ops.transducer.network import Network, on_mesh_of
from jax_miops.ops.transducer.primitives import Arcs, Gradient, Loss
from jax_miops.ops.transducer.tiles import Chunk, Tiling, for_each_chunk

# A tile is skipped if each cell's occupancy is under this part of the logits' machine epsilon.
# For scale, the occupancy of a label's cells adds up to at least 1.
_NEGLIGIBLE = 2**-10


class Rows(NamedTuple):
    encoder: jax.Array
    predictor: jax.Array
    transcripts: Transcripts
    keys: jax.Array | None  # The data of one for each row.


class Plan(NamedTuple):
    network: Network
    kernel: Arcs
    tiling: Tiling
    groups: int  # Rows are split into these, so that each device loops over its own.
    chunk_size: int  # In tiles.


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def loss(plan: Plan, weights: list[jax.Array], rows: Rows) -> jax.Array:
    return _solve_lattice(plan, weights, rows, saves=False)[0]


def _forward(plan: Plan, weights: list[jax.Array], rows: Rows) -> tuple[jax.Array, Any]:
    value, occupancy = _solve_lattice(plan, weights, rows, saves=True)
    return value, (weights, rows, occupancy)


def _backward(plan: Plan, saved: Any, cotangent: jax.Array) -> tuple[list[Any], Rows]:
    weights, rows, occupancy = saved
    spec = spec_of(rows.encoder)[:1]
    # The cotangent may come unsharded, so it goes through too.
    occupancy, cotangent = run_on_mesh(
        lambda whole, same: (plan.tiling.cut(whole), same), spec, occupancy, cotangent
    )
    most = (occupancy[..., cells.BLANK] + occupancy[..., cells.LABEL]).max((2, 3))
    is_negligible = most < _NEGLIGIBLE * float(jnp.finfo(plan.network.dtype).eps)
    is_masked = cotangent[:, None] == 0
    is_wanted = plan.tiling.real_tiles(rows.transcripts) & ~is_negligible & ~is_masked
    of_group = functools.partial(_gradients_of_group, plan, weights)
    sums, of_e, of_p = _in_groups(plan, of_group, is_wanted, rows, occupancy, cotangent)

    _, frames, labels = rows.transcripts
    of_rows = rows._replace(
        encoder=run_on_mesh(_as_vectors, spec, of_e, rows.encoder, frames),
        predictor=run_on_mesh(_as_vectors, spec, of_p, rows.predictor, labels.clip(0) + 1),
        transcripts=None,
        keys=None,
    )
    of_weights = [
        None if by_group is None else by_group.sum(0).astype(weight.dtype)
        for by_group, weight in zip(sums, weights, strict=True)
    ]
    return of_weights, of_rows


loss.defvjp(_forward, _backward)


def _solve_lattice(
    plan: Plan, weights: list[jax.Array], rows: Rows, saves: bool
) -> list[jax.Array]:
    transcripts, spec = rows.transcripts, spec_of(rows.encoder)[:1]
    of_group = functools.partial(_arcs_of_group, plan, weights)
    tiles = _in_groups(plan, of_group, plan.tiling.real_tiles(transcripts), rows)
    arcs = run_on_mesh(lambda x: plan.tiling.uncut(jax.lax.collapse(x, 0, 2)), spec, tiles)
    label_lengths = transcripts.checked_label_lengths(plan.network.classes, plan.kernel.options)
    kernel = plan.kernel.sibling(Loss, saves=saves)
    return run_on_mesh(kernel, spec, arcs, transcripts.input_lengths, label_lengths)


def _as_vectors(blocks: jax.Array, like: jax.Array, lengths: jax.Array) -> jax.Array:
    """From a gradient in blocks that match the tiles to one like the encoder or the predictor."""
    rows, length, size = like.shape
    gradient = jax.lax.slice_in_dim(blocks.reshape(rows, -1, size), 0, length, axis=1)
    is_real = jnp.arange(length, dtype=jnp.int32)[None] < lengths
    return jnp.where(is_real[..., None], gradient, 0).astype(like.dtype)


def _in_groups(plan: Plan, of_group: Callable[..., Any], is_wanted: jax.Array, *others: Any) -> Any:
    """Calls `of_group(steps, is_wanted, *others)` on each group's rows, and stacks the results."""
    grouped = jax.tree.map(
        lambda x: x.reshape(plan.groups, x.shape[0] // plan.groups, *x.shape[1:]),
        (is_wanted, *others),
    )
    # All devices take the same number of steps, since a step may hold a collective.
    count = grouped[0].sum((1, 2), dtype=jnp.int32).max()
    if varying := jax.typeof(count).manual_axis_type.varying:
        count = jax.lax.pmax(count, tuple(varying))
    of_group = functools.partial(of_group, (count + plan.chunk_size - 1) // plan.chunk_size)
    with on_mesh_of(is_wanted):
        return jax.vmap(of_group)(*grouped)


def _inputs_of(chunk: Chunk, rows: Rows) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    e = chunk.encoder(rows.encoder, rows.transcripts)
    p = chunk.predictor(rows.predictor, rows.transcripts)
    # A group that has no tile left still takes the step, and must not run into a NaN on it.
    e, p = (jnp.where(chunk.is_used[0], vectors, 1) for vectors in (e, p))
    if rows.keys is None:
        return e, p, None
    keys = jax.random.wrap_key_data(rows.keys[chunk.row], impl="threefry2x32")
    return e, p, jax.random.key_data(jax.vmap(jax.random.fold_in)(keys, chunk.tile))


def _arcs_of_group(
    plan: Plan, weights: list[jax.Array], steps: jax.Array, is_wanted: jax.Array, rows: Rows
) -> jax.Array:
    def step(chunk: Chunk, arcs: jax.Array) -> jax.Array:
        logits = plan.network(weights, *_inputs_of(chunk, rows))
        found, _ = run_on_mesh(plan.kernel, (), logits, *chunk.transcripts(rows.transcripts))
        return chunk.put(arcs, found)

    size = cells.FIRST_DURATION + len(plan.kernel.options.durations)
    shape = (*is_wanted.shape, plan.tiling.height, plan.tiling.width, size)
    start = jnp.zeros_like(is_wanted, compute_dtype(plan.network.dtype), shape)
    return for_each_chunk(plan.tiling, is_wanted, plan.chunk_size, steps, step, start)


def _gradients_of_group(
    plan: Plan,
    weights: list[jax.Array],
    steps: jax.Array,
    is_wanted: jax.Array,
    rows: Rows,
    occupancy: jax.Array,
    cotangent: jax.Array,
) -> Any:
    """Of the weights, and of the encoder and the predictor in blocks that match the tiles."""
    tiling = plan.tiling

    def gradient_of(logits: jax.Array, transcripts: Transcripts, *others: jax.Array) -> jax.Array:
        # XLA may round the logits differently this time, so their softmax is not kept.
        _, softmaxes = plan.kernel(logits, *transcripts)
        return plan.kernel.sibling(Gradient)(logits, *transcripts, softmaxes, *others)[0]

    def add(total: jax.Array | None, part: jax.Array) -> jax.Array | None:
        return None if total is None else total + part.astype(total.dtype)

    def step(chunk: Chunk, sums: Any) -> Any:
        e, p, keys = _inputs_of(chunk, rows)
        logits, pull_back = jax.vjp(functools.partial(plan.network, keys=keys), weights, e, p)
        own = occupancy[chunk.row, chunk.tile], cotangent[chunk.row]
        transcripts = chunk.transcripts(rows.transcripts)
        gradient = run_on_mesh(gradient_of, spec_of(logits), logits, transcripts, *own)
        of_weights, of_e, of_p = pull_back(gradient)
        return (
            [add(*pair) for pair in zip(sums[0], of_weights, strict=True)],
            chunk.add(sums[1], chunk.down, of_e),
            chunk.add(sums[2], chunk.across, of_p),
        )

    def zeros(like: jax.Array, *blocks: int) -> jax.Array | None:
        if not jnp.issubdtype(like.dtype, jnp.floating):
            return None
        shape = (like.shape[0], *blocks, like.shape[-1]) if blocks else None
        return jnp.zeros_like(like, compute_dtype(like.dtype), shape)

    start = (
        [zeros(each) for each in weights],
        zeros(rows.encoder, tiling.down, tiling.height),
        zeros(rows.predictor, tiling.across, tiling.width),
    )
    return for_each_chunk(tiling, is_wanted, plan.chunk_size, steps, step, start)
