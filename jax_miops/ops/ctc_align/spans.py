"""From an alignment's frames to its labels, on the host."""

import numpy as np
from jax.typing import ArrayLike

from jax_miops.ops.ctc_align import arguments
from jax_miops.ops.ctc_align.results import Span


def ctc_spans(path: ArrayLike, log_probs: ArrayLike, *, blank: int = 0) -> list[Span]:
    """The frames of each label in one row of an alignment. This runs on the host.

    >>> jax_miops.ctc_spans([0, 7, 7, 0, 3, -1], [0, 0, 0, 0, 0, 0])
    [Span(label=7, start=1, end=3, score=1.0), Span(label=3, start=4, end=5, score=1.0)]
    """
    classes, probabilities = arguments.parse_path(path, log_probs, blank)
    if classes.size == 0:
        return []
    changes = np.flatnonzero(classes[1:] != classes[:-1]) + 1
    starts, ends = np.append(0, changes), np.append(changes, classes.size)
    scores = np.add.reduceat(probabilities, starts) / (ends - starts)
    runs = map(Span, classes[starts].tolist(), starts.tolist(), ends.tolist(), scores.tolist())
    return [run for run in runs if run.label not in (blank, -1)]
