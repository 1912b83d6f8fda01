"""`align_transcript`, in five steps.

1. typed.py spells the transcript, and heard.py reads the logits greedily.
2. chain.py finds where the two texts agree.
3. anchors.py takes the words there that were heard exactly. The greedy path is their alignment.
4. gaps.py decides on the words between anchors, which reaches.py aligns in batches.
5. unspelt.py gives numbers and the like the speech that is left beside them.
"""

import itertools

import numpy as np
from jax.typing import ArrayLike

from jax_miops._core import arguments as common
from jax_miops.text.logits import as_logits
from jax_miops.text.transcript import typed
from jax_miops.text.transcript.anchors import find_matches
from jax_miops.text.transcript.gaps import Gap, fill_gaps
from jax_miops.text.transcript.heard import Heard
from jax_miops.text.transcript.reaches import Placed
from jax_miops.text.transcript.unspelt import place_unspelt
from jax_miops.text.vocabulary import Vocabulary, Word


def align_transcript(
    logits: ArrayLike, transcript: str, vocabulary: Vocabulary, *, apply_softmax: bool = True
) -> list[Word]:
    """The frames of each word of a transcript, in a recording of any length. It runs on the host.

    Args:
      logits: One recording's, `[T, C]`.
      transcript: As a person typed it. It may leave out speech, and hold text that is not spoken.
      apply_softmax: False if the logits are log-probabilities already.

    Returns:
      A `Word` for each whitespace-separated word, with its text as typed. One that was never spoken
      has `start` and `end` of None, and score 0.

    >>> vocabulary = jax_miops.Vocabulary("_|ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    >>> logits = 20 * jax.nn.one_hot(vocabulary.encode("um the cafe is open")[0], len(vocabulary))
    >>> words = jax_miops.align_transcript(logits, "The café is never open!", vocabulary)
    >>> [word[:3] for word in words]
    [('The', 3, 6), ('café', 7, 11), ('is', 12, 14), ('never', None, None), ('open!', 15, 19)]
    """
    if not isinstance(transcript, str):
        raise TypeError(f"transcript must be a string, got {type(transcript).__name__}")
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}")
    apply_softmax = common.as_flag("apply_softmax", apply_softmax)
    heard = Heard(_parse_logits(logits, vocabulary), vocabulary, apply_softmax)
    texts, parts = typed.read(transcript, vocabulary)
    placed = _place_parts(heard, parts, len(vocabulary.characters))

    words = [Word(text, None, None, 0.0) for text in texts]
    spoken = sorted(part for part in placed if parts[part].labels)
    for word, own in itertools.groupby(spoken, key=lambda part: parts[part].word):
        frames, labels = map(np.concatenate, zip(*(placed[part] for part in own), strict=True))
        score = float(heard.probabilities(frames, labels).mean())
        words[word] = Word(texts[word], int(frames.min()), int(frames.max()) + 1, score)
    for word, (start, end) in place_unspelt(heard, parts, words).items():
        words[word] = Word(texts[word], start, end, 0.0)
    return words


def _parse_logits(logits: ArrayLike, vocabulary: Vocabulary) -> np.ndarray:
    array = as_logits(logits, blank=vocabulary.blank)
    if array.ndim != 2:
        raise ValueError(f"logits must be one recording's, of shape [T, C], got {array.shape}")
    if array.shape[1] != len(vocabulary):
        raise ValueError(
            f"logits have {array.shape[1]} classes, but the vocabulary has {len(vocabulary)} tokens"
        )
    return array


def _place_parts(heard: Heard, parts: list[typed.Part], alphabet: int) -> dict[int, Placed]:
    labels = [part.labels for part in parts]
    letters = ["".join(heard.token_letters[label] for label in each) for each in labels]
    matches, doubted = find_matches(heard, letters, alphabet)
    placed, gaps = {}, []
    next_part = next_frame = 0
    for match in matches:
        # Word pieces can spell a word in several ways, and the model has said which it prefers.
        if match.tokens.stop - match.tokens.start <= typed.MAX_PART_LABELS:
            labels[match.part] = tuple(heard.labels[match.tokens].tolist())
        if match.part in doubted:
            continue
        start, end = heard.starts[match.tokens.start], heard.ends[match.tokens.stop - 1]
        frames = start + np.flatnonzero(heard.is_speech[start:end])
        placed[match.part] = Placed(frames, heard.best[frames])
        gaps.append(Gap(range(next_part, match.part), next_frame, start))
        next_part, next_frame = match.part + 1, end
    gaps.append(Gap(range(next_part, len(parts)), next_frame, heard.frames))
    placed.update(fill_gaps(heard, labels, [gap for gap in gaps if gap.parts]))
    return placed
