"""`transducer_joint_loss`. It checks its arguments and plans the loops of joint_passes.py."""

import math
from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jax_miops._core.implementation import Implementation, wants_reference
from jax_miops._core.mesh import run_on_mesh, spec_of
from jax_miops.ops.transducer import arguments, joint_passes, reference
from jax_miops.ops.transducer.arguments import Joint, Options
from jax_miops.ops.transducer.joint_passes import Plan, Rows
from jax_miops.ops.transducer.network import Network
from jax_miops.ops.transducer.primitives import Arcs
from jax_miops.ops.transducer.tiles import Tiling, even_part

# Of one chunk's logits and one hidden layer. Less would leave a large GPU idle between kernels.
_CHUNK_BYTES = 2**27
# A step also has a fixed cost, so a chunk may take up to twice those bytes to hold this many.
_WANTED_CELLS = 2**15
# `Chunk.add` takes time in the square of this.
_MOST_TILES = 1024


def transducer_joint_loss(
    joint: Joint,
    encoder: ArrayLike,
    predictor: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    key: jax.Array | None = None,
    blank: int = 0,
    apply_softmax: bool = True,
    zero_infinity: bool = False,
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
    fastemit: float = 0.0,
    implementation: Implementation = "auto",
) -> jax.Array:
    """`transducer_loss` of `joint`'s logits, in a fraction of the memory. Call it under `jit`.

    Args:
      joint: Maps tiles `[n, t, 1, H]` and `[n, 1, u, P]` to logits `[n, t, u, C]`, each cell by
        itself. The weights that it closes over get their gradients.
      encoder: `[B, T, H]`.
      predictor: `[B, U + 1, P]`. Position `u` follows `u` labels.
      key: If given, `joint` gets a third argument: a key for that tile, the same in both passes.

    The other arguments and the result are `transducer_loss`'s. It has no forward mode.

    >>> encoder, predictor = jnp.zeros((1, 2, 4)), jnp.zeros((1, 2, 4))
    >>> print(f"{jax_miops.transducer_joint_loss(jnp.add, encoder, predictor, [[1]])[0]:.4f}")
    3.4657
    """
    e, p = arguments.parse_joint_inputs(joint, encoder, predictor)
    shape = (*e.shape[:2], p.shape[1])
    if wants_reference(implementation) or 0 in shape:
        return reference.transducer_joint_loss(
            joint,
            e,
            p,
            labels,
            input_lengths,
            label_lengths,
            key=key,
            blank=blank,
            apply_softmax=apply_softmax,
            zero_infinity=zero_infinity,
            durations=durations,
            sigma=sigma,
            fastemit=fastemit,
        )
    tiling, key = Tiling.of(*shape[1:]), arguments.parse_key(key)
    keys = None if key is None else jax.random.key_data(jax.random.split(key, shape[0]))
    _, _, tile = Network.of(joint, tiling, e, p, keys)
    classes = tile.shape[-1]
    options = Options.of(classes, blank, apply_softmax, durations, zero_infinity, sigma, fastemit)
    transcripts = arguments.parse_transcripts(
        (*shape, classes), labels, input_lengths, label_lengths, options, "predictor"
    )
    # The loops need every array to be sharded, and to vary over a mesh, as the logits will. That
    # may change the types of the joint's inputs, so it is traced again.
    rows = run_on_mesh(lambda rows, _: rows, spec_of(e)[:1], Rows(e, p, transcripts, keys), tile)
    network, weights, _ = Network.of(joint, tiling, rows.encoder, rows.predictor, rows.keys)
    _check_sharding(weights, rows.encoder)

    groups = _group_count(rows.encoder)
    cell_bytes = (classes + max(e.shape[-1], p.shape[-1])) * tile.dtype.itemsize
    chunk_bytes = min(max(_WANTED_CELLS * cell_bytes, _CHUNK_BYTES), 2 * _CHUNK_BYTES)
    fitting = chunk_bytes // (cell_bytes * tiling.height * tiling.width)
    tiles = shape[0] // groups * tiling.down * tiling.across
    chunk_size = even_part(tiles, min(max(fitting, 1), _MOST_TILES))
    plan = Plan(
        network, Arcs(options=options, implementation=implementation), tiling, groups, chunk_size
    )
    return joint_passes.loss(plan, weights, rows)


def _explicit_axes(spec: object) -> set[str]:
    return set(jax.tree.leaves(spec))


def _check_sharding(weights: list[jax.Array], encoder: jax.Array) -> None:
    for weight in weights:
        if shared := _explicit_axes(spec_of(weight)) & _explicit_axes(spec_of(encoder)[0]):
            raise ValueError(
                f"joint closes over {jax.typeof(weight)}, which is sharded over the batch's mesh "
                f"axis {min(shared)!r}. Gather it once, outside joint, with jax.sharding.reshard"
            )


def _group_count(encoder: jax.Array) -> int:
    """As many as the batch may have shards. Over Auto axes, only the compiler knows how many."""
    mesh, rows = jax.typeof(encoder).sharding.mesh, encoder.shape[0]
    mesh = jax.sharding.get_abstract_mesh() if mesh.empty else mesh
    if jax.export.is_symbolic_dim(rows):
        return 1
    explicit = math.prod(mesh.shape[axis] for axis in _explicit_axes(spec_of(encoder)[0]))
    auto = math.prod(mesh.shape[axis] for axis in mesh.auto_axes)
    return explicit * math.gcd(rows // explicit, auto)
