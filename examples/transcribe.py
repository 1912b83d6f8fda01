"""Prints the text of English speech, or the times of a transcript's words, with wav2vec2."""

import argparse
import sys
import textwrap
from pathlib import Path

import jiwer
import numpy as np
import pysubs2
import soundfile
import soxr
import wav2vec2
from tqdm import tqdm
from wav2vec2 import FIELD, HOP, SAMPLE_RATE

import jax_miops

FRAME_MS = 1000 * HOP // SAMPLE_RATE
# The model hears windows padded to one of these numbers of frames, so it compiles at most thrice.
WINDOWS = 256, 512, 1024
CONTEXT = 100  # Frames at a window's ends, which are heard but taken from its neighbours.
SEARCH_FRAMES = 4096  # For each call of the beam search.
# A subtitle has two lines, stays for at most 6 seconds, and ends at a pause of half a second.
LINE_WIDTH, SUBTITLE_FRAMES, PAUSE_FRAMES = 42, 300, 25


def read_audio(path: Path) -> np.ndarray:
    """Mono, at the model's rate. It reads in blocks, since the original can be far larger."""
    with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
        resampler = soxr.ResampleStream(file.samplerate, SAMPLE_RATE, num_channels=1)
        blocks = file.blocks(2**20, dtype="float32", always_2d=True)
        pieces = [resampler.resample_chunk(block.mean(-1)) for block in blocks]
    return np.concatenate([*pieces, resampler.resample_chunk(np.zeros(0, np.float32), last=True)])


def listen(weights: wav2vec2.Weights, audio: np.ndarray) -> np.ndarray:
    """The logits of audio of any length, from windows that overlap."""
    frames = max(wav2vec2.count_frames(len(audio)), 0)
    logits = np.empty((frames, len(weights["lm_head.bias"])), np.float32)
    done = 0
    with tqdm(total=frames, unit="frame", desc="Listening") as progress:
        while done < frames:
            start = max(done - CONTEXT, 0)
            size = next((size for size in WINDOWS if start + size >= frames), WINDOWS[-1])
            stop = frames if start + size >= frames else start + size - CONTEXT
            capacity = size * HOP + FIELD - 1  # The most samples that give `size` frames.
            window = audio[start * HOP :][:capacity]
            padded = np.pad(window, (0, capacity - len(window)))
            heard = np.asarray(wav2vec2.logits(weights, padded, len(window)))
            logits[done:stop] = heard[done - start : stop - start]
            if not window.any():  # The model hears letters in digital silence. 0 is the blank.
                logits[done:stop, 1:] = -np.inf
            progress.update(stop - done)
            done = stop
    return logits


def search(logits: np.ndarray, vocabulary: jax_miops.Vocabulary, **options: object) -> str:
    """Streams the logits through the beam search, which then compiles once."""
    state = None
    room = max(len(logits), 1)
    for start in range(0, room, SEARCH_FRAMES):
        chunk = logits[start : start + SEARCH_FRAMES]
        padded = np.pad(chunk, ((0, SEARCH_FRAMES - len(chunk)), (0, 0)))
        best = jax_miops.ctc_beam_search(
            padded, len(chunk), max_labels=room, state=state, **options
        )
        state = best.state
    return vocabulary.decode(best.labels[0])


def subtitles(words: list[jax_miops.Word]) -> pysubs2.SSAFile:
    """Of the spoken words."""
    groups: list[list[jax_miops.Word]] = []
    for word in words:
        if word.start is None:
            continue
        if groups and _continues(groups[-1], word):
            groups[-1].append(word)
        else:
            groups.append([word])
    file = pysubs2.SSAFile()
    for group in groups:
        event = pysubs2.SSAEvent(group[0].start * FRAME_MS, group[-1].end * FRAME_MS)
        event.plaintext = "\n".join(_lines(group))
        file.append(event)
    return file


def _continues(group: list[jax_miops.Word], word: jax_miops.Word) -> bool:
    return (
        not group[-1].text.endswith((".", "?", "!"))
        and word.start - group[-1].end < PAUSE_FRAMES
        and word.end - group[0].start <= SUBTITLE_FRAMES
        and len(_lines([*group, word])) <= 2
    )


def _lines(words: list[jax_miops.Word]) -> list[str]:
    return textwrap.wrap(" ".join(word.text for word in words), LINE_WIDTH)


def print_times(words: list[jax_miops.Word]) -> None:
    for text, start, end, score in words:
        if start is None:
            print(f"{'not spoken':>24}  {text}")
        else:
            print(f"{start * FRAME_MS / 1000:9.2f}{end * FRAME_MS / 1000:9.2f}{score:6.2f}  {text}")


def word_error_rate(reference: str, text: str) -> float:
    steps = jiwer.ToUpperCase(), jiwer.RemovePunctuation(), jiwer.wer_default
    plain = jiwer.Compose(list(steps))
    return jiwer.wer(" ".join(reference.split()), text, plain, plain)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("audio", type=Path, help="a WAV, FLAC, MP3 or Ogg file, of any length and rate")
    add("--lm", type=Path, metavar="FILE", help="an ARPA or KenLM language model")
    add("--hot-word", action="append", metavar="PHRASE", help="favour it; may be repeated")
    add("--reference", type=Path, metavar="FILE", help="the true text, for the word error rate")
    add("--transcript", type=Path, metavar="FILE", help="align this text, and print its times")
    add("--srt", type=Path, metavar="FILE", help="write subtitles")
    options = parser.parse_args()
    if options.transcript and (options.lm or options.hot_word or options.reference):
        parser.error("--transcript decodes nothing, so it takes no --lm, --hot-word or --reference")
    return options


def run(options: argparse.Namespace) -> None:
    # Listening can take an hour, so whatever may be wrong with the files shows first.
    audio = read_audio(options.audio)
    text_file = options.transcript or options.reference
    given = text_file.read_text(encoding="utf-8-sig") if text_file else ""
    if options.srt:
        options.srt.touch()
    weights, vocabulary = wav2vec2.load()
    lm = jax_miops.LanguageModel.load(options.lm, vocabulary) if options.lm else None
    phrases = jax_miops.Phrases(options.hot_word, vocabulary) if options.hot_word else None

    logits = listen(weights, audio)
    if options.transcript:
        words = jax_miops.align_transcript(logits, given, vocabulary)
        print_times(words)
    else:
        text = search(logits, vocabulary, lm=lm, phrases=phrases)
        print(text)
        if options.reference:
            print(f"Word error rate: {word_error_rate(given, text):.1%}")
        words = jax_miops.align_transcript(logits, text, vocabulary) if options.srt else []
    if options.srt:
        subtitles(words).save(options.srt, format_="srt", keep_ssa_tags=True)


def main() -> None:
    options = parse_options()
    try:
        run(options)
    except soundfile.LibsndfileError as error:
        sys.exit(f"error: cannot read {options.audio} as audio: {error.error_string}")
    except UnicodeDecodeError:
        sys.exit(f"error: {options.transcript or options.reference} is not UTF-8 text")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
