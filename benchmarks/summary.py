"""Writes the summary that opens a results page, from that page's tables. Usage: summary.py PAGE"""

import contextlib
import statistics
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import report

Rows = list[dict[str, str]]

MOST_LINES = 10


def column(rows: Rows, name: str) -> list[float]:
    return [report.number(row[name]) for row in rows]


def ratios(rows: Rows, over: str, under: str) -> list[float]:
    return [a / b for a, b in zip(column(rows, over), column(rows, under), strict=True)]


def having(rows: Rows, name: str, value: str) -> Rows:
    return [row for row in rows if row[name] == value]


def span(values: Iterable[float]) -> str:
    ends = [report.cell(value) for value in sorted(values)]
    return ends[0] if ends[0] == ends[-1] else f"{ends[0]} to {ends[-1]}"


def ctc(rows: Rows) -> str:
    torch, optax = (span(column(rows, f"{peer} / ours")) for peer in ("PyTorch", "optax"))
    return f"PyTorch takes {torch} times as long as we do, and optax {optax} times."


def accuracy(rows: Rows) -> str:
    ours, torch, optax = (max(column(rows, name)) for name in ("Ours", "PyTorch", "optax"))
    return f"our gradient is at worst {ours:.1e} out, PyTorch's {torch:g} and optax's {optax:g}."


def encoder(rows: Rows) -> str:
    return f"it is {rows[-1]['Speed-up']} times as fast with our dropout and CTC."


def recurrent(rows: Rows) -> str:
    cudnn = span(column(rows, "cuDNN / ours"))
    flax = span(ratios(having(rows, "Cell", "LSTM"), "Flax", "Ours"))
    return f"cuDNN takes {cudnn} times as long as we do, and Flax's LSTM {flax} times."


def transducer(rows: Rows) -> str:
    torch, plain = (span(column(rows, f"{peer} / ours")) for peer in ("torchaudio", "jnp"))
    return f"torchaudio takes {torch} times as long as we do, and plain jnp {plain} times."


def beam(rows: Rows) -> str:
    def on(kind: str) -> str:
        ours, *others = having(rows, "Speech", kind)
        peers = [row for row in others if not row["Decoder"].startswith("Ours")]
        equals = having(peers, "Equal", "yes") or [min(peers, key=_word_errors)]
        best = min(equals, key=lambda row: report.number(row["Time"]))
        ratio = report.cell(report.number(best["Time"]) / report.number(ours["Time"]))
        errors = f"{best['Word errors']} word errors to our {ours['Word errors']}"
        return f"On {kind} speech {best['Decoder']} makes {errors}, in {ratio} times our time."

    return (
        f"our defaults beside the best peer, with an in-domain model. {on('clean')} {on('noisy')}"
    )


def _word_errors(row: dict[str, str]) -> int:
    return int(row["Word errors"])


def beam_at_scale(rows: Rows) -> str:
    (row,) = having(rows, "Case", "The model")
    if "Device time" in row:
        milliseconds = report.number(row["Device time"]) / 1000
        return f"256 rows, which are 50 noisy utterances repeated, take {milliseconds:.1f} ms."
    return f"with the model, a noisy frame takes {row['For a frame']} microseconds of CPU time."


def loading(rows: Rows) -> str:
    texts = [row for row in rows if ".arpa" in row["File"]]
    ratio = span(ratios(texts, "Ours, wall", "KenLM, wall"))
    return f"an ARPA file takes {ratio} of KenLM's time. KenLM maps a binary at once, and we don't."


def transcripts(rows: Rows) -> str:
    peer = span(report.number(row["Peer, spoken"]) for row in rows if row["Peer, spoken"] != "-")
    ours = span(column(rows, "Spoken"))
    return f"we place {ours}% of the spoken words, and ctc-segmentation {peer}%."


def dropout(rows: Rows) -> str:
    ours, flax = (having(rows, "Dropout", name) for name in ("Philox", "Flax"))
    copies = [span(column(each, "Over a copy")) for each in (ours, flax)]
    return f"ours takes {copies[0]} times as long as a copy, and Flax's {copies[1]} times."


def soft_margin(rows: Rows) -> str:
    return f"we take {span(column(rows, 'Ours / XLA'))} of XLA's time."


def cat(rows: Rows) -> str:
    return f"we take {span(ratios(rows, 'Ours', 'XLA'))} of XLA's time."


def greedy(rows: Rows) -> str:
    return f"plain jnp takes {span(column(rows, 'jnp / ours'))} times as long as we do."


def awkward_shapes(rows: Rows) -> str:
    shares = [
        report.number(row[name])
        for row in rows
        for name in row
        if name.startswith("Over jnp")
        and report.BY_XLA not in row[name.replace("Over jnp", "Ours")]
    ]
    return (
        f"we take {span(shares)} of jnp's time, with a median of {statistics.median(shares):.2f}."
    )


# The title of each table that has a line, the most telling first.
LINES: dict[str, Callable[[Rows], str]] = {
    "CTC loss and gradient": ctc,
    "CTC wall time": ctc,
    "CTC accuracy": accuracy,
    "Encoder step with CTC": encoder,
    "LSTM and GRU": recurrent,
    "Transducer loss and gradient": transducer,
    "Beam search": beam,
    "Beam search at scale": beam_at_scale,
    "Loading a language model": loading,
    "Aligning transcripts": transcripts,
    "Dropout": dropout,
    "Soft margin under `value_and_grad`": soft_margin,
    "Cat": cat,
    "CTC greedy decoding": greedy,
    "Awkward shapes": awkward_shapes,
}


def summary_of(page: Path) -> str:
    lines = []
    for title, describe in LINES.items():
        # A page may lack a table, or the figures of a peer that was not installed.
        with contextlib.suppress(LookupError, ValueError):
            text = describe(report.read_table(page, title))
            lines.append(f"- [{title}](#{report.anchor(title)}): {text}\n")
    return "".join(lines[:MOST_LINES])


def write(page: Path) -> None:
    report.open_with(page, f"## Summary\n\n{summary_of(page)}")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
