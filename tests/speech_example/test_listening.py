"""Only the comparison with transformers downloads the model."""

from pathlib import Path

import numpy as np
import pytest

CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")  # Debian's pocketsphinx-testdata.
CLIP = CLIPS / "sense_and_sensibility_01_austen_64kb-0870.wav"


@pytest.mark.parametrize("samples", [0, 399, 400, 82_319, 82_320, 328_079, 328_080, 1_000_000])
def test_windows_give_each_frame_once(example, monkeypatch, samples):
    shapes = set()

    def first_samples(weights, audio, length):
        shapes.add(audio.shape)
        return audio[: length - 399 : 320, None]

    monkeypatch.setattr(example("wav2vec2"), "logits", first_samples)
    logits = example("listening").listen(
        {"lm_head.bias": [0]}, np.arange(samples, dtype=np.float32)
    )
    assert logits[:, 0].tolist() == list(range(0, samples - 399, 320))
    assert len(shapes) <= 2


def test_digital_silence_has_no_text(example, monkeypatch):
    monkeypatch.setattr(
        example("wav2vec2"), "logits", lambda *_: np.tile([0, 0, 9, 0, 0], (256, 1))
    )
    logits = example("listening").listen({"lm_head.bias": 5 * [0]}, np.zeros(16000, np.float32))
    assert set(logits.argmax(-1)) == {0}


@pytest.mark.slow
@pytest.mark.skipif(not CLIP.exists(), reason="pocketsphinx-testdata is not installed")
def test_the_logits_are_those_of_transformers(example):
    transformers = pytest.importorskip("transformers")
    name = example("wav2vec2").REPOSITORY
    prepare = transformers.Wav2Vec2FeatureExtractor.from_pretrained(name)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(name)
    audio = example("inputs").read_audio(CLIP, 16000)
    inputs = prepare(audio, sampling_rate=16000, return_tensors="pt")
    expected = model(**inputs).logits[0].detach().numpy()
    actual = example("listening").listen(example("wav2vec2").load()[0], audio)
    print(f"Largest difference {abs(actual - expected).max():.1e}, of {abs(expected).max():.1f}")
    np.testing.assert_allclose(actual, expected, atol=5e-3)
