"""`Stream`: the words of one recording, as its logits arrive."""

from typing import Any

from jax_miops.ops.ctc_align import Span
from jax_miops.text.decoder import arguments
from jax_miops.text.decoder.recording import LAG_FRAMES, Recording
from jax_miops.text.decoder.search import Search
from jax_miops.text.vocabulary import Word

# A word with no delimiter after it is final once this many settled frames have added nothing.
PAUSE_FRAMES = LAG_FRAMES


class Stream:
    """One recording of any length. Make it with `Decoder.stream`."""

    def __init__(self, search: Search) -> None:
        self._vocabulary = search.vocabulary
        self._recording: Recording | None = Recording(search)
        self._settled: list[Span] = []  # Those that are in no final word yet.

    def feed(self, chunk: Any) -> tuple[list[Word], list[Word]]:
        """Takes `[T, C]` logits, and returns the words that are now final and a guess at the rest.

        A chunk that is refused leaves the stream as it was.
        """
        recording = self._open_recording()
        self._settled += recording.advance(
            arguments.parse_row("the chunk", chunk, self._vocabulary)
        )
        words = self._vocabulary.words_of(self._settled)
        final = words[: self._count_final(words, recording)]
        if final or not words:
            last_end = final[-1].end if final else recording.settled_frames
            self._settled = [span for span in self._settled if span.start >= (last_end or 0)]
        return final, self._vocabulary.words_of(self._settled + recording.unsettled)

    def finish(self) -> list[Word]:
        """Ends the recording, and returns the words that were not final yet."""
        words = self._vocabulary.words_of(self._settled + self._open_recording().unsettled)
        self._recording = None
        return words

    def _open_recording(self) -> Recording:
        if self._recording is None:
            raise ValueError("the stream is finished. Start another with decoder.stream()")
        return self._recording

    def _count_final(self, words: list[Word], recording: Recording) -> int:
        """Of the words that the settled spans make."""
        if not words:
            return 0
        last = self._settled[-1]
        has_paused = recording.settled_frames - last.end >= PAUSE_FRAMES
        if self._vocabulary.texts[last.label].endswith(" ") or has_paused:
            return len(words)
        # The last word may go on, and unfinished bytes may become a mark of the word before it.
        count = max(len(words) - 1 - words[-1].text.endswith("\N{REPLACEMENT CHARACTER}"), 0)
        # Two words that share a token become final together.
        while count > 0 and (words[count].start or 0) < (words[count - 1].end or 0):
            count -= 1
        return count


Stream.__module__ = "jax_miops"
