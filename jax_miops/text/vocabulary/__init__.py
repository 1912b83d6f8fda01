"""`Vocabulary`: from labels to text, and back."""

from jax_miops.text.vocabulary.vocabulary import Vocabulary
from jax_miops.text.vocabulary.word_times import Word

__all__ = ["Vocabulary", "Word"]
