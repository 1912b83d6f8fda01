"""Other beam searches, and the settings among which the fastest of equal quality is sought.

All get our default weights. A maker returns None if its package is not installed.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measure import peer

import jax_miops

LM_WEIGHT, WORD_BONUS, UNKNOWN_SCORE = 0.5, 1.5, -23.0

Setting = dict[str, Any]
Decode = Callable[[np.ndarray], str]  # From one utterance's log-probabilities to its text.


class Peer(NamedTuple):
    settings: list[Setting]
    decoder_at: Callable[[Setting], Decode]


def grid(**choices: Sequence[object]) -> list[Setting]:
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


# Its defaults are 100, -10 and -5. With `token_min_logp` at -10 it makes more errors, not fewer.
PYCTCDECODE_SETTINGS = grid(
    beam_width=(16, 32, 64, 100), beam_prune_logp=(-6, -8, -10), token_min_logp=(-3, -5, -7)
)
# torchaudio's defaults are 50, every token, 50 and False, which only take longer.
FLASHLIGHT_SETTINGS = grid(
    beam_size=(16, 24, 32, 64),
    beam_size_token=(5, 8, 16),
    beam_threshold=(4, 5, 6, 8, 10),
    log_add=(False, True),
)


def installed(vocabulary: jax_miops.Vocabulary, arpa: Path) -> dict[str, Peer]:
    peers = {
        "flashlight": flashlight(vocabulary, arpa),
        "ctc-beam-decoder": like_pyctcdecode("ctc_beam_decoder", vocabulary, arpa),
        "pyctcdecode": like_pyctcdecode("pyctcdecode", vocabulary, arpa),
    }
    return {name: each for name, each in peers.items() if each}


def unigrams(arpa: Path) -> list[str]:
    section = arpa.read_text().partition("\\1-grams:")[2].partition("\\2-grams:")[0]
    words = (line.split()[1] for line in section.splitlines() if line.strip())
    return [word for word in words if not word.startswith("<")]


def like_pyctcdecode(package: str, vocabulary: jax_miops.Vocabulary, arpa: Path) -> Peer | None:
    if not peer(package):
        return None
    decoder = peer(package).build_ctcdecoder(
        list(vocabulary.texts),
        kenlm_model_path=str(arpa),
        unigrams=unigrams(arpa),  # Its own reader skips those with no back-off weight.
        alpha=LM_WEIGHT,
        beta=WORD_BONUS,
    )
    return Peer(PYCTCDECODE_SETTINGS, lambda setting: functools.partial(decoder.decode, **setting))


def flashlight(vocabulary: jax_miops.Vocabulary, arpa: Path) -> Peer | None:
    """The search behind torchaudio's `ctc_decoder`, with the model's words as its lexicon."""
    library = peer("flashlight.lib.text.decoder")
    if not library:
        return None
    words = peer("flashlight.lib.text.dictionary").Dictionary([*unigrams(arpa), "<unk>"])
    lm = peer("flashlight.lib.text.decoder.kenlm").KenLM(str(arpa), words)
    space, blank, unknown = vocabulary.texts.index(" "), vocabulary.blank, words.get_index("<unk>")
    trie = library.Trie(len(vocabulary), space)
    for index, word in enumerate(unigrams(arpa)):
        if set(word) <= vocabulary.alphabet.characters:
            trie.insert(
                [*vocabulary.spell(word), space], index, lm.score(lm.start(False), index)[1]
            )
    trie.smear(library.SmearingMode.MAX)

    def decode(decoder: Any, log_probs: np.ndarray) -> str:
        # Its `decode` would also trace back every other hypothesis.
        decoder.decode_begin()
        decoder.decode_step(log_probs.ctypes.data, *log_probs.shape)
        decoder.decode_end()
        best = decoder.get_best_hypothesis(0)
        return " ".join(words.get_entry(index) for index in best.words if index >= 0)

    def decoder_at(setting: Setting) -> Decode:
        options = library.LexiconDecoderOptions(
            **setting,
            lm_weight=LM_WEIGHT * math.log(10),
            word_score=WORD_BONUS,
            unk_score=-math.inf,
            sil_score=0,
            criterion_type=library.CriterionType.CTC,
        )
        decoder = library.LexiconDecoder(options, trie, lm, space, blank, unknown, [], False)
        return functools.partial(decode, decoder)

    return Peer(FLASHLIGHT_SETTINGS, decoder_at)
