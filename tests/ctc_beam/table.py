import jax
import numpy as np
from table_parts import CLASSES, INPUT_LENGTHS, ZEROS, Op

from ctc_beam.brute_force import Model
from jax_miops import Phrases, Vocabulary

VOCABULARY = Vocabulary("_|abcdefghijklmn"[:CLASSES])
# On the host, so that they suit any mesh.
LM = jax.device_get(Model([*"abcdefgh", "ab", "cab"], 3).load(VOCABULARY))
PHRASES = jax.device_get(Phrases({"a b": 2.0, "nn": 1.0}, VOCABULARY))


def _search(ops, x, lengths):
    # The search has no gradient of its own, so x carries one past it.
    best = ops.ctc_beam_search(x, lengths, beam_size=3, lm=LM, phrases=PHRASES)
    return best.labels[:, 0].astype(x.dtype.name) / 8 * x[..., 0].astype(x.dtype.name)


OPS = {"ctc_beam": Op(_search, {"miops_ctc_beam"}, set(), (INPUT_LENGTHS,))}

SIGNATURES = {
    "ctc_beam_search": "logits, input_lengths=None, *, blank=None, apply_softmax=True, "
    "beam_size=None, beam_threshold=12.0, nbest=1, lm=None, lm_weight=0.5, word_bonus=1.5, "
    "unknown_score=None, phrases=None, max_labels=None, state=None"
}


def _with(logits=ZEROS, **options):
    return lambda ops: ops.ctc_beam_search(logits, **options)


def _with_state(**options):
    return lambda ops: _with(state=ops.ctc_beam_search(ZEROS[:, :0]).state, **options)(ops)


WIDE = np.zeros((5, CLASSES), np.float32)
OTHER_PHRASES = Phrases(["a"], Vocabulary(VOCABULARY.tokens, blank=-1))

ERRORS = [
    (ValueError, "beam_size must be from 1 to 256, got 257", _with(beam_size=257)),
    (ValueError, r"nbest must be from 1 to beam_size \(2\)", _with(beam_size=2, nbest=3)),
    (ValueError, "max_labels must be from 0", _with(max_labels=-1)),
    (ValueError, "beam_threshold must be at least 0", _with(beam_threshold=-10)),
    (ValueError, "lm_weight must be finite", _with(lm_weight=np.nan)),
    (ValueError, "word_bonus must be one real number.*vmap", _with(word_bonus=[1, 2])),
    (ValueError, "have 4 classes, but the vocabulary has 16", _with(lm=LM)),
    (ValueError, "blank is 3, but the vocabulary's is 0", _with(WIDE, phrases=PHRASES, blank=3)),
    (ValueError, "the same vocabulary", _with(WIDE, lm=LM, phrases=OTHER_PHRASES)),
    (TypeError, "lm must come from LanguageModel.load", _with(lm="lm.arpa")),
    (TypeError, "phrases must be Phrases", _with(phrases=["a"])),
    (ValueError, "state must come from", _with(state=ZEROS)),
    (ValueError, r"beam_size 32, but this call has \(2,\) and 8", _with_state(beam_size=8)),
    (ValueError, r"state is of batch \(2,\)", _with_state(logits=ZEROS[:1])),
]
