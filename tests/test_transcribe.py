"""The speech example. Only the comparison with transformers downloads the model."""

from pathlib import Path

import numpy as np
import pytest
from harness import ROOT

from jax_miops import Phrases, Vocabulary, Word

soundfile = pytest.importorskip("soundfile")

CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")  # Debian's pocketsphinx-testdata.
VOCABULARY = Vocabulary("_|ABC")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return pytest.importorskip("transcribe")


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_audio_becomes_mono_at_the_models_rate(example, tmp_path, rate):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(25 * rate) / rate)

    soundfile.write(tmp_path / "tone.flac", tone(rate)[:, None] * [0.8, 0.2], rate)
    audio = example.read_audio(tmp_path / "tone.flac")
    np.testing.assert_allclose(audio[200:-200], 0.5 * tone(16000)[200:-200], atol=1e-3)


def test_an_empty_file_has_no_samples(example, tmp_path):
    soundfile.write(tmp_path / "empty.wav", np.zeros((0, 2)), 44100)
    assert example.read_audio(tmp_path / "empty.wav").shape == (0,)


@pytest.mark.parametrize("samples", [0, 399, 400, 82_319, 82_320, 328_079, 328_080, 1_000_000])
def test_windows_give_each_frame_once(example, monkeypatch, samples):
    shapes = set()

    def first_samples(weights, audio, length):
        shapes.add(audio.shape)
        return audio[: length - 399 : 320, None]

    monkeypatch.setattr(example.wav2vec2, "logits", first_samples)
    logits = example.listen({"lm_head.bias": [0]}, np.arange(samples, dtype=np.float32))
    assert logits[:, 0].tolist() == list(range(0, samples - 399, 320))
    assert len(shapes) <= 2


def test_digital_silence_has_no_text(example, monkeypatch):
    monkeypatch.setattr(example.wav2vec2, "logits", lambda *_: np.tile([0, 0, 9, 0, 0], (256, 1)))
    logits = example.listen({"lm_head.bias": 5 * [0]}, np.zeros(16000, np.float32))
    assert set(logits.argmax(-1)) == {VOCABULARY.blank}


def test_the_search_carries_on_across_chunks(example, monkeypatch):
    monkeypatch.setattr(example, "SEARCH_FRAMES", 4)
    logits = 20 * np.eye(5, dtype=np.float32)[[2, 0, 3, 3, 3, 1, 4, 0, 2]]
    logits[-1, 3] = 18
    assert example.search(logits, VOCABULARY) == "AB CA"
    assert example.search(logits, VOCABULARY, phrases=Phrases(["cb"], VOCABULARY)) == "AB CB"
    assert example.search(logits[:0], VOCABULARY) == ""


def test_subtitles_break_at_sentences_and_pauses(example):
    spans = {"One": 0, "two.": 10, "Three": 20, "unsaid": None, "four": 30, "five": 100}
    words = [Word(text, at, None if at is None else at + 5, 1) for text, at in spans.items()]
    found = [(each.plaintext, each.start, each.end) for each in example.subtitles(words)]
    assert found == [("One two.", 0, 300), ("Three four", 400, 700), ("five", 2000, 2100)]


def test_the_error_rate_ignores_case_punctuation_and_lines(example):
    assert example.word_error_rate("He was\nnot — ill.", "HE WAS NOT WELL") == 0.25


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.wav", "No such file.*absent.wav"),
        ("latin.txt", "cannot read latin.txt as audio"),
        ("a.wav --transcript latin.txt", "latin.txt is not UTF-8"),
        ("a.wav --srt absent/a.srt", "No such file.*a.srt"),
    ],
)
def test_a_bad_file_is_named_before_the_model_loads(example, monkeypatch, tmp_path, line, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(example.wav2vec2, "load")
    monkeypatch.setattr("sys.argv", ["transcribe.py", *line.split()])
    soundfile.write("a.wav", np.zeros(100), 16000)
    Path("latin.txt").write_text("café au lait", encoding="latin-1")
    with pytest.raises(SystemExit, match=message):
        example.main()


@pytest.mark.slow
@pytest.mark.skipif(not CLIPS.exists(), reason="pocketsphinx-testdata is not installed")
def test_the_logits_are_those_of_transformers(example):
    transformers = pytest.importorskip("transformers")
    name = example.wav2vec2.REPOSITORY
    prepare = transformers.Wav2Vec2FeatureExtractor.from_pretrained(name)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(name)
    audio = example.read_audio(CLIPS / "sense_and_sensibility_01_austen_64kb-0870.wav")
    inputs = prepare(audio, sampling_rate=16000, return_tensors="pt")
    expected = model(**inputs).logits[0].detach().numpy()
    actual = example.listen(example.wav2vec2.load()[0], audio)
    print(f"Largest difference {abs(actual - expected).max():.1e}, of {abs(expected).max():.1f}")
    np.testing.assert_allclose(actual, expected, atol=5e-3)
