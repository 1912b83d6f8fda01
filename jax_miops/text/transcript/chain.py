"""Finds where the greedy path's letters agree with the transcript's text, by chaining seeds.

Either may have long stretches that the other lacks. An edit distance cannot find those: it is as
content to scatter an excerpt's letters over the whole recording. So a seed is k letters that both
hold, at place g in the greedy letters and t in the text, and the best chain of seeds in order wins:

    f(b) = max_a f(a) + min(m, k) - cost(m - k, WRONG_LETTER) - cost(d, EXTRA_LETTER)

    m = min(g_b - g_a, t_b - t_a)       letters passed in both, which must be at least 1
    d = |(g_b - g_a) - (t_b - t_a)|     letters passed in only one
    cost(n, rate) = min(rate * n, (JUMP_BITS + BITS_PER_DOUBLING * log2(1 + n)) / bits a letter)

Scores are in letters. A long jump costs about the bits needed to say how far it goes, so a phrase
that two unrelated texts share by chance does not pay for the jump to it.

Common seeds would make this quadratic. So a first chain, of long and rare seeds, is the guide for a
second, which takes only the nearest few places of each short seed.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

# Language is redundant: a letter tells about this share of what its alphabet could.
INFORMATION_SHARE = 0.4
# A jump costs this many bits, and this many for each doubling of its length.
JUMP_BITS, BITS_PER_DOUBLING = 9.0, 1.2
# The guide pays this share. In full, it would slip a whole repetition to save a few short jumps.
GUIDE_JUMP_SHARE = 0.1
# Short of a jump, the cost in letters of one that only one text has, and of one that differs.
EXTRA_LETTER, WRONG_LETTER = 0.7, 0.1
# What a seed tells: 8 and 4 letters of English.
GUIDE_SEED_BITS, SEED_BITS = 15.0, 8.0
# The places that are tried for each seed. A short recording gets more, up to a total.
GUIDE_PLACES, PLACES, TOTAL_GUIDE_PLACES = 128, 8, 2**20
# A seed may follow any in this many cells before it, and otherwise only the best chain so far.
NEAR_CELLS = 32


class Seeds(NamedTuple):
    """`length` letters from each of `greedy` equal those from the same place of `text`."""

    greedy: np.ndarray
    text: np.ndarray
    length: int


def find_chain(greedy: str, text: str, alphabet: int) -> Seeds:
    """The best chain between two texts that are not empty."""
    letter_bits = INFORMATION_SHARE * math.log2(max(alphabet, 4))
    longest = min(len(greedy), len(text))

    length = min(round(GUIDE_SEED_BITS / letter_bits), longest)
    index = _Index(greedy, text, length)
    starts = index.rarer_half(np.arange(0, len(greedy) - length + 1, length))
    places = max(GUIDE_PLACES, TOTAL_GUIDE_PLACES // max(len(starts), 1))
    seeds = index.nearest(starts, starts * len(text) // len(greedy), places)
    guide = _best_chain(seeds, _Costs(greedy, text, GUIDE_JUMP_SHARE / letter_bits), cell=length)

    length = max(1, min(round(SEED_BITS / letter_bits), longest // 2))
    starts = np.arange(len(greedy) - length + 1)
    expected = np.interp(starts, [-1, *guide.greedy, len(greedy)], [-1, *guide.text, len(text)])
    seeds = _Index(greedy, text, length).nearest(starts, expected.astype(int), PLACES)
    return _best_chain(seeds, _Costs(greedy, text, 1 / letter_bits), cell=1)


class _Index:
    """Where the transcript holds each run of `length` greedy letters."""

    def __init__(self, greedy: str, text: str, length: int) -> None:
        numbers: dict[str, int] = {}
        runs = (text[i : i + length] for i in range(len(text) - length + 1))
        of_text = np.array([numbers.setdefault(run, len(numbers)) for run in runs])
        runs = (greedy[i : i + length] for i in range(len(greedy) - length + 1))
        self.length, self.stride = length, len(text) + 1
        # A key orders the runs by their letters, and then by their place.
        self.keys = np.sort(of_text * self.stride + np.arange(len(of_text)))
        self.greedy_keys = np.array([numbers.get(run, -1) for run in runs]) * self.stride
        self.firsts = np.searchsorted(self.keys, self.greedy_keys)
        self.counts = np.searchsorted(self.keys, self.greedy_keys + self.stride) - self.firsts

    def rarer_half(self, starts: np.ndarray) -> np.ndarray:
        """Leaves out common seeds, whose nearest places would pull the chain towards a guess."""
        starts = starts[self.counts[starts] > 0]
        counts = self.counts[starts]
        if counts.sum() <= TOTAL_GUIDE_PLACES:
            return starts
        return starts[counts <= max(GUIDE_PLACES, np.median(counts))]

    def nearest(self, starts: np.ndarray, expected: np.ndarray, places: int) -> Seeds:
        """Up to `places` seeds for each start, around its expected place."""
        firsts, counts = self.firsts[starts], self.counts[starts]
        taken = np.minimum(counts, places)
        middles = np.searchsorted(self.keys, self.greedy_keys[starts] + expected)
        lowest = np.clip(middles - places // 2, firsts, firsts + counts - taken)
        chosen = np.repeat(lowest - (np.cumsum(taken) - taken), taken) + np.arange(taken.sum())
        return Seeds(np.repeat(starts, taken), self.keys[chosen] % self.stride, self.length)


class _Costs:
    """What it costs, in letters, to pass over some letters of each text."""

    def __init__(self, greedy: str, text: str, letters_a_bit: float) -> None:
        self.greedy_length, self.text_length = len(greedy), len(text)
        letters = np.arange(max(len(greedy), len(text)) + 1)
        jump = (JUMP_BITS + BITS_PER_DOUBLING * np.log2(1 + letters)) * letters_a_bit
        self.in_one = np.minimum(EXTRA_LETTER * letters, jump)
        self.in_both = np.minimum(WRONG_LETTER * letters, jump)

    def gains(self, length: int) -> np.ndarray:
        """For each distance from one seed to the next. Near seeds overlap, and so gain less."""
        distances = np.arange(len(self.in_both) + length)
        gains = np.minimum(distances, length) - self.in_both[(distances - length).clip(min=0)]
        gains[0] = -np.inf
        return gains


def _best_chain(seeds: Seeds, costs: _Costs, cell: int) -> Seeds:
    """Takes the seeds in the greedy path's order. A cell is that many letters of the transcript."""
    # Seed 0 lies just before both texts, and starts every chain.
    greedy, text = np.append(-seeds.length, seeds.greedy), np.append(-seeds.length, seeds.text)
    scores, previous = np.zeros(len(greedy)), np.zeros(len(greedy), np.int32)
    gains = costs.gains(seeds.length)

    def scores_after(before: np.ndarray, greedy_at: int, text_at: np.ndarray | int) -> np.ndarray:
        in_greedy, in_text = greedy_at - greedy[before], text_at - text[before]
        gain = gains.take(np.minimum(in_greedy, in_text), mode="clip")
        return scores[before] + gain - costs.in_one.take(abs(in_greedy - in_text), mode="clip")

    # One table holds each cell's latest seed, each cell's best, and the best before each block of
    # cells. Both of a cell's are needed: a young chain scores less, but needs no jump to go on.
    cells = costs.text_length // cell + NEAR_CELLS + 1
    blocks = cells // NEAR_CELLS + 2
    table = np.zeros(2 * cells + blocks, np.int32)
    latest, best, leaders = np.split(table, [cells, 2 * cells])
    leading_scores = np.zeros(blocks)
    near = np.arange(-NEAR_CELLS, 1)
    offsets = np.concatenate([near, near + cells, [0]])

    bounds = [*(np.flatnonzero(np.diff(greedy)) + 1).tolist(), len(greedy)]
    for first, stop in itertools.pairwise(bounds):
        own = np.arange(first, stop)
        own_cells = text[first:stop] // cell + NEAR_CELLS
        own_blocks = own_cells // NEAR_CELLS
        entries = own_cells[:, None] + offsets
        entries[:, -1] = 2 * cells + own_blocks
        before = table[entries]
        choices = scores_after(before, greedy[first], text[first:stop, None])
        chosen = own - first, choices.argmax(-1)
        scores[first:stop] = own_scores = choices[chosen]
        previous[first:stop] = before[chosen]

        latest[own_cells] = own
        is_best = (own_scores >= scores[best[own_cells]]) | (best[own_cells] == 0)
        best[own_cells[is_best]] = own[is_best]
        for i in np.flatnonzero(own_scores > leading_scores[own_blocks + 1]).tolist():
            # The leading scores only rise along the text, so those that it beats are together.
            beaten = slice(own_blocks[i] + 1, leading_scores.searchsorted(own_scores[i]))
            leaders[beaten], leading_scores[beaten] = first + i, own_scores[i]

    seed = int(
        scores_after(np.arange(len(greedy)), costs.greedy_length, costs.text_length).argmax()
    )
    chain = []
    while seed > 0:
        chain.append(seed)
        seed = int(previous[seed])
    return Seeds(greedy[chain[::-1]], text[chain[::-1]], seeds.length)
