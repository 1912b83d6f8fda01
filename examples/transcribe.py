"""Prints the text of English speech, or the times of a transcript's words, with wav2vec2."""

import argparse
import re
import sys
import unicodedata
from pathlib import Path

import jiwer
import subtitles
import wav2vec2
from inputs import read_audio, read_text
from listening import listen

import jax_miops

FRAME_MS = 1000 * wav2vec2.HOP // wav2vec2.SAMPLE_RATE


def print_times(words: list[jax_miops.Word]) -> None:
    for text, start, end, score in words:
        if start is None:
            print(f"{'not spoken':>24}  {text}")
        else:
            print(f"{start * FRAME_MS / 1000:9.2f}{end * FRAME_MS / 1000:9.2f}{score:6.2f}  {text}")


def plain_words(text: str) -> list[str]:
    """Without case, accents or apostrophes. Other punctuation parts words, except in a number."""
    letters = re.sub("[\u0300-\u036f'\u2019\u02bc\xad]", "", unicodedata.normalize("NFKD", text))
    return re.findall(r"\d+(?:[.,:]\d+)+|[^\W_]+|[&%+=]", letters.upper())


def word_error_rate(reference: str, text: str) -> float:
    return jiwer.wer(*(" ".join(plain_words(each)) for each in (reference, text)))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("audio", type=Path, help="an audio or video file, of any length and rate")
    add("--lm", type=Path, metavar="FILE", help="an ARPA or KenLM language model")
    add("--hot-word", action="append", metavar="PHRASE", help="favour it; may be repeated")
    add("--reference", type=Path, metavar="FILE", help="the true text, for the word error rate")
    add("--transcript", type=Path, metavar="FILE", help="align this text, and print its times")
    add("--subtitles", "--srt", type=Path, metavar="FILE", help="write .srt, .vtt, .ass or .ssa")
    options = parser.parse_args()
    if options.transcript and (options.lm or options.hot_word or options.reference):
        parser.error("--transcript decodes nothing, so it takes no --lm, --hot-word or --reference")
    return options


def run(options: argparse.Namespace) -> None:
    # Listening can take an hour, so whatever may be wrong with the files shows first.
    audio = read_audio(options.audio, wav2vec2.SAMPLE_RATE)
    text_file = options.transcript or options.reference
    typed = read_text(text_file) if text_file else ""
    if text_file and not plain_words(typed):
        raise ValueError(f"{text_file} has no words")
    if options.subtitles:
        subtitles.format_of(options.subtitles)
        options.subtitles.touch()
    weights, vocabulary = wav2vec2.load()
    decoder = jax_miops.Decoder(vocabulary, lm=options.lm, phrases=options.hot_word)

    logits = listen(weights, audio)
    if options.transcript:
        text, words = typed, jax_miops.align_transcript(logits, typed, vocabulary)
        print_times(words)
    else:
        text, words, _ = decoder(logits)
        print(text)
        if options.reference:
            print(f"Word error rate: {word_error_rate(typed, text):.1%}")
    if options.subtitles:
        subtitles.write(options.subtitles, text, words, FRAME_MS)


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # A terminal may lack some of a transcript's letters.
    try:
        run(parse_options())
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
