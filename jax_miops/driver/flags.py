"""MIOpenDriver's flag syntax, and the flags that its commands share."""

import argparse
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

_TAKES_A_VALUE = re.compile(r"(?!-h$|--(help|version|compare|json)$)(-\w|--\w+)")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def flag(
        self, names: str, default: str, read: Callable[[str], object], help: str, **options: Any
    ) -> None:
        help = f"{help} (default: {default or 'none'})"
        self.add_argument(*names.split(), default=default, type=read, help=help, **options)

    def switch(self, names: str, default: str, help: str) -> None:
        self.flag(names, default, int, help, choices=(0, 1))

    def ignored(self, names: str, default: str, reason: str) -> None:
        self.flag(names, default, int, f"no effect here: {reason}", metavar="N")

    def common_flags(self, forw: str, iterations: str) -> None:
        self.flag("-F --forw", forw, int, "1 forward, 2 backward, 0 or 3 both", choices=range(4))
        self.flag("-i --iter", iterations, integer(1), "calls to time", metavar="N")
        self.switch("-V --verify", "1", "verify against the float64 reference")
        self.switch("-t --time", "0", "print the kernel time")
        self.switch("-w --wall", "0", "with -t 1, also print the wall-clock time")
        self.add_argument("--compare", action="store_true", help="also time the jnp version")
        self.add_argument("--json", action="store_true", help="print one JSON object only")

    def dump_flag(self) -> None:
        self.switch("-o --dump_output", "0", "write dump_*.bin into the current folder")


def attach_values(arguments: Iterable[str]) -> list[str]:
    """Turns `-d -1` into `-d=-1`. Otherwise argparse would take the value for cat's flag `-1`."""
    attached: list[str] = []
    for argument in arguments:
        if attached and argument != "--" and _TAKES_A_VALUE.fullmatch(attached[-1]):
            attached[-1] += f"={argument}"
        else:
            attached.append(argument)
    return attached


def integer(least: float, most: float = 2**63 - 1) -> Callable[[str], int]:
    def integer(text: str) -> int:  # The name appears in argparse's message for junk.
        value = int(text)
        if not least <= value <= most:
            bound = f"at least {least}" if value < least else f"at most {most}"
            raise argparse.ArgumentTypeError(f"must be {bound}, got {value}")
        return value

    return integer


def tensor(text: str) -> tuple[int, ...]:
    """Strides or a layout may follow the shape. MIOpen's drivers for these ops ignore both."""
    example = "2x3x4, or with strides 2x3x4,12x4x1"
    parts = re.fullmatch(r"(?P<shape>[^,]*)(,(?P<strides>\d+(x\d+)*))?(,[A-Za-z]+)?", text)
    if not parts or (parts["strides"] and parts["strides"].count("x") != parts["shape"].count("x")):
        raise argparse.ArgumentTypeError(f"must be sizes such as {example}, got {text!r}")
    return _sizes(parts["shape"], "x", example)


def vector(text: str) -> tuple[int, ...]:
    return _sizes(text, ", ?| ", "2,3,4")


def _sizes(text: str, separator: str, example: str) -> tuple[int, ...]:
    sizes = re.split(separator, text)
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"must be sizes such as {example}, got {text!r}")
    return tuple(map(integer(0), sizes))
