"""Times each op beside its peers and a plain copy, and checks that their results agree."""

import argparse
import importlib
import importlib.metadata
import os
from pathlib import Path

# PyTorch needs part of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import report
import summary
from measure import ON_GPU, peer

# Each section's module and function, and whether it is quick enough for a CPU.
SECTIONS = {
    "ctc": ("ctc", "speed", True),
    "ctc-variants": ("ctc", "variants", False),
    "ctc-ragged": ("ctc", "ragged", False),
    "ctc-jvp": ("ctc", "forward_mode", True),
    "ctc-accuracy": ("ctc", "accuracy", False),
    "ctc-sweep": ("ctc", "sweep", False),
    "ctc-align": ("ctc", "alignment", False),
    "ctc-greedy": ("ctc", "greedy_decoding", True),
    "beam": ("beam", "quality", True),
    "beam-scaling": ("beam", "scaling", True),
    "beam-defaults": ("decoder", "defaults", True),
    "decoder": ("decoder", "use", True),
    "language-models": ("language_models", "loading", True),
    "transcripts": ("transcripts", "transcripts", True),
    "transducer": ("transducer", "speed", True),
    "transducer-tdt": ("transducer", "durations", False),
    "transducer-joint": ("transducer", "joint", False),
    "transducer-scaling": ("transducer", "scaling", False),
    "recurrent": ("recurrent", "speed", False),
    "recurrent-sweep": ("recurrent", "sweep", True),
    "recurrent-accuracy": ("recurrent", "accuracy", False),
    "recurrent-models": ("recurrent_models", "steps", False),
    "dropout": ("elementwise", "dropout", True),
    "dropout-rows": ("elementwise", "dropout_of_short_rows", True),
    "encoder": ("encoder", "step", False),
    "soft-margin": ("elementwise", "soft_margin", True),
    "soft-margin-step": ("elementwise", "soft_margin_step", True),
    "cat": ("cat", "speed", True),
    "cat-models": ("cat", "models", False),
    "cat-compile": ("cat", "compile_time", True),
    "cat-one-array": ("cat", "of_one_array", True),
    "gradients": ("gradients", "alone", True),
    "shapes": ("shapes", "sweep", True),
}


def header() -> str:
    machine = jax.devices()[0].device_kind if ON_GPU else f"{os.cpu_count()} CPU cores"
    return (
        f"# Results on {machine}\n\n`python benchmarks/run.py` wrote this page.\n"
        f"Times are {'device' if ON_GPU else 'wall'} microseconds unless said. "
        "[Benchmarks](benchmarks.md) has the method.\n"
    )


def versions() -> str:
    """Each table names them, since tables are renewed one at a time."""
    names = ["jax", *filter(peer, ("optax", "flax", "torch"))]
    return f"({', '.join(f'{name} {importlib.metadata.version(name)}' for name in names)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of: {', '.join(SECTIONS)}")
    parser.add_argument("--page", type=Path, help="a Markdown page in which to replace the tables")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()}")
    print(header())
    for name in options.sections or [n for n, (*_, on_cpu) in SECTIONS.items() if ON_GPU or on_cpu]:
        if name.startswith(("encoder", "recurrent")) and not (peer("flax") and peer("optax")):
            continue
        module, function, _ = SECTIONS[name]
        for title, note, rows in getattr(importlib.import_module(module), function)():
            print(text := report.render(title, f"{note} {versions()}", rows), flush=True)
            if options.page:
                report.update(options.page, header(), text)
                summary.write(options.page)


if __name__ == "__main__":
    main()
