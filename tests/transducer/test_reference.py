"""The reference, against a list of every path."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from jax_miops import reference
from transducer.cases import random_batch

LENGTHS = [4, 1, 3, 2, 4], [3, 2, 0, 3, 1]
FASTEMIT, SIGMA = 0.25, 0.125


def paths(frames, count, durations, t=0, u=0):
    """Each is a list of arcs: (t, u, whether it writes a label, which duration)."""
    moves = [(1, 0, None), (0, 1, None)]
    if durations:
        moves = [(d, w, i) for i, d in enumerate(durations) for w in (0, 1) if d + w]
    for read, written, choice in moves:
        arc, end = (t, u, written, choice), (t + read, u + written)
        if end == (frames, count) and not written:
            yield [arc]
        elif end[0] < frames and end[1] <= count:
            yield from ([arc, *rest] for rest in paths(frames, count, durations, *end))


def by_every_path(logits, labels, frames, count, durations):
    """One row's loss and gradient, and its best path's frames and score."""
    tokens = logits.shape[-1] - len(durations)
    parts = [part for part in (slice(tokens), slice(tokens, None)) if logits[..., part].size]
    scores = np.concatenate([log_softmax(logits[..., part], -1) for part in parts], -1)
    found = list(paths(frames, count, durations))
    if not found:
        return np.inf, 0 * logits, [-1] * len(labels), -np.inf

    def uses(path, label_weight=1):
        """How often the path takes each score."""
        counts = np.zeros_like(scores)
        for t, u, written, choice in path:
            counts[t, u, labels[u] if written else 0] += label_weight if written else 1
            if choice is not None:
                counts[t, u, tokens + choice] += 1
        return counts

    totals = np.array([(uses(path) * scores).sum() - SIGMA * len(path) for path in found])
    shares = np.exp(totals - logsumexp(totals))
    used = sum(share * uses(path, 1 + FASTEMIT) for share, path in zip(shares, found, strict=True))
    gradient = -used
    for part in parts:
        gradient[..., part] += np.exp(scores[..., part]) * used[..., part].sum(-1, keepdims=True)
    best = max(found, key=lambda path: (uses(path) * scores).sum())
    written = [t for t, _, is_label, _ in best if is_label] + [-1] * (len(labels) - count)
    return -logsumexp(totals), gradient, written, (uses(best) * scores).sum()


@pytest.mark.parametrize(
    "durations", [None, (0, 1, 2), pytest.param((1, 3), marks=pytest.mark.slow)], ids=str
)
def test_the_reference_sums_every_path_and_finds_the_best(durations, x64):
    logits, *rest = batch = random_batch(*LENGTHS, 4, durations or (), np.float64)
    rows = [by_every_path(*row, durations or ()) for row in zip(*batch, strict=True)]

    def loss(logits):
        options = {"durations": durations, "sigma": SIGMA, "fastemit": FASTEMIT}
        return reference.transducer_loss(logits, *rest, **options)

    @jax.jit
    def everything(logits):
        value, pull_back = jax.vjp(loss, logits)
        best = reference.transducer_align(logits, *rest, durations=durations)
        return value, *pull_back(np.ones(len(logits))), *best

    for actual, expected in zip(everything(logits), zip(*rows, strict=True), strict=True):
        np.testing.assert_allclose(actual, np.array(expected), atol=1e-12)
