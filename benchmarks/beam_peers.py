"""Other beam searches, each as a function from one utterance's log-probabilities to its text.

All get our default weights. A maker returns None if its package is not installed.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import peer

import jax_miops

LM_WEIGHT, WORD_BONUS, UNKNOWN_SCORE = 0.5, 1.5, -23.0

Decoder = Callable[[np.ndarray], str]


def unigrams(arpa: Path) -> list[str]:
    section = arpa.read_text().partition("\\1-grams:")[2].partition("\\2-grams:")[0]
    words = (line.split()[1] for line in section.splitlines() if line.strip())
    return [word for word in words if not word.startswith("<")]


def like_pyctcdecode(
    package: str, vocabulary: jax_miops.Vocabulary, arpa: Path, beam: int
) -> Decoder | None:
    if not peer(package):
        return None
    decoder = peer(package).build_ctcdecoder(
        list(vocabulary.texts),
        kenlm_model_path=str(arpa),
        unigrams=unigrams(arpa),  # Its own reader skips those with no back-off weight.
        alpha=LM_WEIGHT,
        beta=WORD_BONUS,
    )
    return lambda log_probs: decoder.decode(log_probs, beam_width=beam)


def flashlight(vocabulary: jax_miops.Vocabulary, arpa: Path, beam: int) -> Decoder | None:
    """The search behind torchaudio's `ctc_decoder`, with the model's words as its lexicon."""
    library = peer("flashlight.lib.text.decoder")
    if not library:
        return None
    words = peer("flashlight.lib.text.dictionary").Dictionary([*unigrams(arpa), "<unk>"])
    lm = peer("flashlight.lib.text.decoder.kenlm").KenLM(str(arpa), words)
    space = vocabulary.texts.index(" ")
    trie = library.Trie(len(vocabulary), space)
    for index, word in enumerate(unigrams(arpa)):
        if set(word) <= vocabulary.characters:
            trie.insert(
                [*vocabulary.spell(word), space], index, lm.score(lm.start(False), index)[1]
            )
    trie.smear(library.SmearingMode.MAX)
    options = library.LexiconDecoderOptions(
        beam_size=beam,
        beam_size_token=len(vocabulary),
        beam_threshold=50,  # torchaudio's default.
        lm_weight=LM_WEIGHT * math.log(10),
        word_score=WORD_BONUS,
        unk_score=-math.inf,
        sil_score=0,
        log_add=False,
        criterion_type=library.CriterionType.CTC,
    )
    unknown = words.get_index("<unk>")
    decoder = library.LexiconDecoder(options, trie, lm, space, vocabulary.blank, unknown, [], False)

    def decode(log_probs: np.ndarray) -> str:
        results = decoder.decode(log_probs.ctypes.data, *log_probs.shape)
        best = max(results, key=lambda result: result.score)
        return " ".join(words.get_entry(index) for index in best.words if index >= 0)

    return decode
