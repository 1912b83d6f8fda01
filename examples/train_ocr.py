"""Trains a Flax model to read lines of handwritten digits, and tests it on unseen digits."""

import argparse

import jax
import jiwer
import numpy as np
from digit_lines import BLANK, SIDE, Lines, load_scans
from ocr_model import new_state, train_step
from tqdm import trange

import jax_miops

BATCH, TEST_LINES, SHOWN_LINES = 32, 1000, 6
DIGITS = jax_miops.Vocabulary("0123456789_", blank=BLANK)


def draw_spans(file: str, lines: Lines, logits: jax.Array) -> None:
    """Marks the columns on which the model emits each digit of the true text."""
    from matplotlib.figure import Figure  # Slow to import, and only needed here.

    alignment = jax_miops.ctc_align(logits, lines.digits, lines.widths, lines.counts, blank=BLANK)
    figure = Figure(figsize=(8, 1.3 * SHOWN_LINES), layout="constrained")
    for i, axes in enumerate(figure.subplots(SHOWN_LINES)):
        axes.imshow(lines.columns[i].T, cmap="gray_r")
        axes.set_axis_off()
        for span in jax_miops.ctc_spans(alignment.path[i], alignment.log_probs[i], blank=BLANK):
            axes.axvspan(span.start - 0.5, span.end - 0.5, color="tab:orange", alpha=0.45, lw=0)
            middle = (span.start + span.end - 1) / 2
            axes.text(middle, SIDE, span.label, ha="center", va="top")
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--picture", metavar="FILE", help="save a few lines with each digit's span")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    print(f"Device: {jax.devices()[0].device_kind}. Kernels: {jax_miops.kernel_platforms()}")

    rng = np.random.default_rng(0)
    train_scans, test_scans = load_scans()
    state = new_state(train_scans.compose(rng, BATCH), options.steps)
    for step in (progress := trange(options.steps)):
        state, loss = train_step(state, train_scans.compose(rng, BATCH))
        if step % 25 == 0:
            progress.set_postfix(loss=f"{loss:.3f}")

    lines = test_scans.compose(rng, TEST_LINES)
    logits, has_zero = state.apply_fn(state.params, lines.columns, lines.widths, False)
    truth = DIGITS.decode(lines.digits)
    read = [each.text for each in jax_miops.Decoder(DIGITS)(logits, lines.widths)]
    for expected, actual in zip(truth[:SHOWN_LINES], read, strict=False):
        print(f"  {expected:8} read as {actual}")
    if options.picture:
        draw_spans(options.picture, lines, logits)
    is_right = (has_zero > 0) == (lines.digits == 0).any(-1)
    print(f"Is there a zero? Right on {is_right.mean():.1%} of lines")
    print(f"Character error rate: {jiwer.cer(truth, read):.2%}")


if __name__ == "__main__":
    main()
