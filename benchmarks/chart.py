"""Draws the README's chart from a results page. Usage: chart.py PAGE PICTURE"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from report import number, read_table

BARS = {
    "Ours": ("jax_miops", "#d1495b"),
    "PyTorch": ("PyTorch or cuDNN", "#30638e"),
    "optax": ("optax", "#b8c4ce"),
}


def main(page: Path, picture: Path) -> None:
    rows = read_table(page, "CTC loss and gradient")
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    for i, (column, (name, colour)) in enumerate(BARS.items()):
        times = [number(row[column]) for row in rows]
        bars = axes.bar(
            np.arange(len(rows)) + 0.29 * (i - 1), times, 0.28, label=name, color=colour
        )
        axes.bar_label(bars, [row[column] for row in rows], fontsize=7)
    machine = page.read_text().partition("\n")[0].removeprefix("# Results on ")
    axes.set(
        yscale="log",
        ylabel="Device microseconds (less is better)",
        title=f"CTC loss and gradient on {machine}",
    )
    axes.set_xticks(range(len(rows)), [row["Shape"] for row in rows])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3, loc="upper left")
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
