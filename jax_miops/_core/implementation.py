"""The one place that decides between an op's kernels and XLA's code.

"xla"     The public function calls its reference, so no primitive of ours is ever traced.
"kernel"  Each primitive lowers to its kernel, or raises.
"auto"    It lowers to its kernel unless the platform has none, or its `suits_xla` says so.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Literal, get_args

from jax_miops._core import native
from jax_miops._core.arguments import check_choice

Implementation = Literal["auto", "kernel", "xla"]


def check_implementation(implementation: object) -> None:
    check_choice("implementation", implementation, get_args(Implementation))


def wants_reference(implementation: object) -> bool:
    """Checks the caller's keyword."""
    check_implementation(implementation)
    return implementation == "xla"


def allow_xla(implementation: Implementation, reason: str) -> None:
    """An op calls this where it has no kernel, before it goes on in jnp."""
    if implementation == "kernel":
        raise ValueError(f'implementation="kernel" cannot run, because {reason}')


def runs_kernel(
    implementation: Implementation, platform: str | None, suits_xla: Callable[[], bool]
) -> bool:
    """For a primitive that is being lowered. `platform` is None if we never have kernels for it."""
    if platform in native.modules:
        return implementation == "kernel" or not suits_xla()
    if platform is None:
        allow_xla(implementation, "jax_miops has kernels only for cpu, cuda and rocm")
    else:
        allow_xla(implementation, f"jax_miops has no {platform} kernels: {_why_not(platform)}")
        _warn_of_fallback(platform)
    return False


def _why_not(platform: str) -> str:
    return f"{native.failures[platform]}. {native.build_advice(platform)}"


@functools.cache
def _warn_of_fallback(platform: str) -> None:
    warnings.warn(
        f"jax_miops has no {platform} kernels, so it is using its slower jnp reference: "
        + _why_not(platform),
        RuntimeWarning,
        stacklevel=1,
    )
