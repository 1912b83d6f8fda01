"""Verify and time jax_miops's ops, with MIOpenDriver's commands and flags."""

import argparse
import json
import sys
from collections.abc import Sequence

import jax
import jax.numpy as jnp

import jax_miops
from jax_miops.driver import cat, check, ctc, dropout, soft_margin
from jax_miops.driver.flags import Parser, attach_values
from jax_miops.driver.run import run

_OPS = {"softmarginloss": soft_margin, "cat": cat, "dropout": dropout, "ctc": ctc}
_DTYPES = {"": "float32", "fp16": "float16", "bfp16": "bfloat16"}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for a failed verification, and 2 for any other error."""
    try:
        flags = parse(sys.argv[1:] if argv is None else argv)
        # The reference runs on the CPU, which JAX_PLATFORMS may have left out.
        platforms = jax.config.values["jax_platforms"]
        if platforms and "cpu" not in platforms.split(","):
            jax.config.update("jax_platforms", f"{platforms},cpu")
        passed = check.check() if flags.command == "check" else _run_op(flags)
    except SystemExit:  # How argparse ends after --help and --version.
        return 0
    except (ValueError, OverflowError, MemoryError, OSError, RuntimeError) as error:
        cause, *_ = str(error).splitlines() or [type(error).__name__]
        print(f"jax-miops: error: {cause}", file=sys.stderr)
        return 2
    return 0 if passed else 1


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="jax-miops", description=__doc__)
    parser.add_argument("--version", action="version", version=f"jax-miops {jax_miops.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    summary = "describe this installation and verify every kernel"
    commands.add_parser("check", help=summary, description=summary)
    for name, op in _OPS.items():
        for suffix, dtype in _DTYPES.items():
            summary = f"{name} in {dtype}"
            command = commands.add_parser(name + suffix, help=summary, description=summary)
            command.set_defaults(op=op, dtype=dtype)
            op.add_flags(command)
    return parser.parse_args(attach_values(arguments))


def _run_op(flags: argparse.Namespace) -> bool:
    say = (lambda line: None) if flags.json else print
    directions = flags.op.directions(flags, jnp.dtype(flags.dtype))
    facts = {direction.name.lower(): run(direction, flags, say) for direction in directions}
    passed = all(
        output["passed"] for each in facts.values() for output in each.get("outputs", {}).values()
    )
    if flags.json:
        header = {
            "command": flags.command,
            "dtype": flags.dtype,
            "device": jax.devices()[0].device_kind,
            "passed": passed if flags.verify else None,
        }
        print(json.dumps(header | facts))
    return passed
