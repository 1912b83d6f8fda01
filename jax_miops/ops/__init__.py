"""One folder for each op, in which each file name has one job.

    arguments.py   checks what the caller passed, for both the op and its reference
    reference.py   the op in plain jnp: its oracle, its fallback and its second derivatives
    primitives.py  the calls of its kernels
    op.py          the public function, and its custom_vjp
    cases.py       its part of `jax-miops check`

Each imports only from those above it.
"""
