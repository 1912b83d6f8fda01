"""`align_transcript`: seed, chain and extend, as in aligning a read to a genome.

1. parts.py spells the transcript, and greedy.py decodes the logits greedily.
2. chain.py finds where the letters of the two agree.
3. anchors.py takes the words there that agree exactly. The greedy path is their alignment.
4. gaps.py decides which words between anchors were spoken, from extension.py's forced alignments.
5. unspelt.py gives numbers and the like the speech that is left beside them.
"""

import bisect
import collections
from collections.abc import Iterator, Sequence

import numpy as np
from jax.typing import ArrayLike

from jax_miops._core import arguments as common
from jax_miops.text.logits import as_logits
from jax_miops.text.transcript.anchors import Match, find_exactly, find_matches
from jax_miops.text.transcript.extension import Placement
from jax_miops.text.transcript.gaps import Gap, fill_gaps
from jax_miops.text.transcript.greedy import GreedyPath
from jax_miops.text.transcript.parts import MAX_PART_LABELS, Part, read
from jax_miops.text.transcript.unspelt import place_unspelt
from jax_miops.text.vocabulary import Vocabulary, Word

# With this many times more letters spoken than typed, the transcript could be anywhere. If nothing
# anchors it, extending from the recording's ends would only fit it to whatever is said there.
EXCERPT_RATIO = 20

Spoken = list[tuple[Part, Placement]]


def align_transcript(
    logits: ArrayLike,
    transcript: str | Sequence[str],
    vocabulary: Vocabulary,
    *,
    apply_softmax: bool = True,
) -> list[Word]:
    """The frames of each word of a transcript, in a recording of any length. It runs on the host.

    Args:
      logits: One recording's logits, log-probabilities or probabilities, `[T, C]`.
      transcript: As a person typed it. It may leave out speech, and hold text that is not spoken.
        White space parts its words, and each Han or kana character is one. In a list, each string
        is one word.
      apply_softmax: False if the logits are log-probabilities already.

    Returns:
      A `Word` for each word, with its text as typed. One that was never spoken has `start` and
      `end` of None, and score 0.

    >>> vocabulary = jax_miops.Vocabulary("_|ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    >>> logits = 20 * jax.nn.one_hot(vocabulary.encode("um the cafe is open")[0], len(vocabulary))
    >>> words = jax_miops.align_transcript(logits, "The café is never open!", vocabulary)
    >>> [word[:3] for word in words]
    [('The', 3, 6), ('café', 7, 11), ('is', 12, 14), ('never', None, None), ('open!', 15, 19)]
    """
    transcript = _parse_transcript(transcript)
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}")
    apply_softmax = common.as_flag("apply_softmax", apply_softmax)
    greedy = GreedyPath(_parse_logits(logits, vocabulary), vocabulary, apply_softmax)
    texts, parts, annotations = read(transcript, vocabulary)

    spoken = _place_parts(greedy, parts)
    for annotation, placed in list(_spoken_annotations(greedy, annotations, spoken)):
        parts += annotation
        spoken += placed
    parts.sort(key=lambda part: part.words.start)

    words = _words_of(greedy, texts, spoken)
    for word, (start, end) in place_unspelt(greedy, parts, words).items():
        words[word] = Word(texts[word], start, end, 0.0)
    return words


def _parse_transcript(transcript: str | Sequence[str]) -> str | list[str]:
    if isinstance(transcript, str):
        return transcript
    wanted = "transcript must be a string or a list of strings"
    if not isinstance(transcript, list | tuple | np.ndarray):
        raise TypeError(f"{wanted}, got {type(transcript).__name__}")
    for word in transcript:
        if not isinstance(word, str):
            raise TypeError(f"{wanted}, but it holds {word!r:.40}")
    return list(map(str, transcript))


def _parse_logits(logits: ArrayLike, vocabulary: Vocabulary) -> np.ndarray:
    array = as_logits(logits, blank=vocabulary.blank)
    if array.ndim != 2:
        raise ValueError(f"logits must be one recording's, of shape [T, C], got {array.shape}")
    if array.shape[1] != len(vocabulary):
        raise ValueError(
            f"logits have {array.shape[1]} classes, but the vocabulary has {len(vocabulary)} tokens"
        )
    return array


def _place_parts(greedy: GreedyPath, parts: list[Part]) -> Spoken:
    """The parts that are spelt and spoken, in order."""
    labels = [part.labels for part in parts]
    letters = list(map(greedy.letters_of, labels))
    matches, ambiguous = find_matches(greedy, letters)
    if not matches and len(greedy.letters) > EXCERPT_RATIO * sum(map(len, letters)):
        return []
    placed, gaps = {}, []
    next_part = next_frame = 0
    for match in matches:
        # Word pieces can spell a word in several ways, and the model has said which it prefers.
        if match.tokens.stop - match.tokens.start <= MAX_PART_LABELS:
            labels[match.part] = tuple(greedy.labels[match.tokens].tolist())
        if match.part in ambiguous:
            continue
        anchor = placed[match.part] = _placement_of(greedy, match)
        gaps.append(Gap(range(next_part, match.part), next_frame, int(anchor.frames[0])))
        next_part, next_frame = match.part + 1, int(anchor.frames[-1]) + 1
    gaps.append(Gap(range(next_part, len(parts)), next_frame, greedy.frames))
    placed.update(fill_gaps(greedy, labels, [gap for gap in gaps if gap.parts]))
    return [(parts[i], placed[i]) for i in sorted(placed) if parts[i].labels]


def _placement_of(greedy: GreedyPath, match: Match) -> Placement:
    start, end = greedy.starts[match.tokens.start], greedy.ends[match.tokens.stop - 1]
    frames = start + np.flatnonzero(greedy.is_speech[start:end])
    return Placement(frames, greedy.best[frames])


def _spoken_annotations(
    greedy: GreedyPath, annotations: list[list[Part]], spoken: Spoken
) -> Iterator[tuple[list[Part], Spoken]]:
    """Those whose letters were emitted exactly, in the frames between their neighbours."""
    firsts = [part.words.start for part, _ in spoken]
    start = 0
    for parts in annotations:
        after = bisect.bisect(firsts, parts[0].words.start)
        if after > 0:
            start = max(start, int(spoken[after - 1][1].frames.max()) + 1)
        end = int(spoken[after][1].frames.min()) if after < len(spoken) else greedy.frames
        letters = [greedy.letters_of(part.labels) for part in parts]
        matches = find_exactly(greedy, letters, greedy.tokens_between(start, end))
        if matches:
            start = int(greedy.ends[matches[-1].tokens.stop - 1])
            yield parts, [(parts[match.part], _placement_of(greedy, match)) for match in matches]


def _words_of(greedy: GreedyPath, texts: list[str], spoken: Spoken) -> list[Word]:
    placements = collections.defaultdict(list)
    is_free = np.ones(greedy.frames, bool)
    for part, placement in spoken:
        is_free[placement.frames] = False
        for word in part.words:
            placements[word].append(placement)

    words = [Word(text, None, None, 0.0) for text in texts]
    for word, own in sorted(placements.items()):
        frames, labels = map(np.concatenate, zip(*own, strict=True))
        marks = greedy.frames_of_marks(texts[word], int(frames.min()), int(frames.max()), is_free)
        is_free[marks] = False
        frames, labels = np.append(frames, marks), np.append(labels, greedy.best[marks])
        score = float(greedy.probabilities(frames, labels).mean())
        words[word] = Word(texts[word], int(frames.min()), int(frames.max()) + 1, score)
    return words
