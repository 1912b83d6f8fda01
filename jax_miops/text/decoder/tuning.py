"""Finds the weights that make the fewest word errors: on a grid, and then around its best point."""

import itertools
from collections.abc import Callable, Sequence

from jax_miops.text import words
from jax_miops.text.vocabulary import Vocabulary

LM_WEIGHTS = 0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0
WORD_BONUSES = -1.5, 0.0, 1.5, 3.0, 4.5
# The second grid lies this far to each side of the first one's best point.
WEIGHT_STEP, BONUS_STEP = 0.125, 0.75

Weights = tuple[float, float]  # `lm_weight` and `word_bonus`.


def best_weights(
    decode: Callable[[Weights], list[str]],
    texts: Sequence[str],
    vocabulary: Vocabulary,
    present: Weights,
) -> Weights:
    """Of equally good weights, it returns those nearest to the present ones."""
    # Here, so that the ops need only JAX.
    from rapidfuzz.distance import Levenshtein
    from tqdm import tqdm  # type: ignore[import-untyped]

    truths = [words.split(text, vocabulary.alphabet) for text in texts]
    errors: dict[Weights, int] = {}

    def standing(weights: Weights) -> tuple[int, float]:
        steps = (weights[0] - present[0]) / WEIGHT_STEP, (weights[1] - present[1]) / BONUS_STEP
        return errors[weights], steps[0] ** 2 + steps[1] ** 2

    def best_after(grid: list[Weights]) -> Weights:
        for weights in grid:
            if weights not in errors:
                decoded = (words.split(text, vocabulary.alphabet) for text in decode(weights))
                errors[weights] = sum(map(Levenshtein.distance, decoded, truths))
            progress.update()
        return min(errors, key=standing)

    first_grid = [present, *itertools.product(LM_WEIGHTS, WORD_BONUSES)]
    sides = list(itertools.product((-1, 0, 1), repeat=2))
    # With `disable=None` it shows only on a terminal.
    with tqdm(total=len(first_grid) + len(sides), desc="Tuning", disable=None) as progress:
        weight, bonus = best_after(first_grid)
        near = [(max(weight + i * WEIGHT_STEP, 0.0), bonus + j * BONUS_STEP) for i, j in sides]
        return best_after(near)
