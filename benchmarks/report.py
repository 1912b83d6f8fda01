"""Reads and writes the results page, which has one Markdown table under each heading."""

import math
import re
from pathlib import Path
from typing import Any

BY_XLA = "†"


class TimeOfXla(float):
    """A time of ours on a shape that the op leaves to XLA, so that no kernel of ours ran."""


def render(title: str, note: str, rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(cell, row.values()) for row in rows)]
    if any(isinstance(value, TimeOfXla) for row in rows for value in row.values()):
        note += f" {BY_XLA} marks where our op runs no kernel, so that both sides are XLA's code."
    return f"## {title}\n\n{note}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def update(page: Path, header: str, table: str) -> None:
    """Replaces the page's header and the table that has the same heading, or adds it."""
    sections = _sections(page) | {table.partition("\n")[0]: table}
    page.write_text("\n".join([header, *sections.values()]))


def open_with(page: Path, section: str) -> None:
    """Puts a section first, in place of any that has the same heading."""
    header = re.split(r"(?m)^## ", page.read_text())[0].rstrip() + "\n"
    others = _sections(page)
    others.pop(section.partition("\n")[0], None)
    page.write_text("\n".join([header, section, *others.values()]))


def anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def number(text: str) -> float:
    """Of a cell."""
    return float(text.replace(",", "").removesuffix(BY_XLA))


def read_table(page: Path, title: str) -> list[dict[str, str]]:
    names, _, *rows = (
        line.strip("| ").split(" | ")
        for line in _sections(page)[f"## {title}"].splitlines()
        if line.startswith("|")
    )
    return [dict(zip(names, row, strict=True)) for row in rows]


def _sections(page: Path) -> dict[str, str]:
    parts = re.split(r"(?m)^(?=## )", page.read_text())[1:] if page.exists() else []
    return {part.partition("\n")[0]: part.rstrip() + "\n" for part in parts}


def cell(value: Any) -> str:
    if isinstance(value, TimeOfXla):
        return cell(float(value)) + BY_XLA
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    if 0 < abs(value) < 0.01:
        return f"{value:.1e}"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
