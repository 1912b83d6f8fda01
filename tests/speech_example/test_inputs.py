import numpy as np
import pytest

from speech_example.sounds import encoded, tone

RATE = 16000
TYPED = "“Don\u2019t,” said Zoë — £5…\r\nNo."


@pytest.fixture
def read_audio(example, tmp_path):
    def read(data):
        (tmp_path / "sound").write_bytes(data)
        return example("inputs").read_audio(tmp_path / "sound", RATE)

    return read


def seconds_of_tone(audio):
    pieces = audio[: len(audio) // 160 * 160].reshape(-1, 160)
    return np.count_nonzero(pieces.std(-1) > 0.1) / 100


def stereo(seconds, rate):
    return tone(seconds, rate)[:, None] * [0.8, 0.2]


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_audio_becomes_mono_at_the_models_rate(read_audio, rate):
    audio = read_audio(encoded(stereo(3, rate), rate))
    np.testing.assert_allclose(audio[200:-200], 0.5 * tone(3, RATE)[200:-200], atol=1e-3)


def test_an_empty_file_has_no_samples(read_audio):
    assert read_audio(encoded([], 44100)).shape == (0,)


@pytest.mark.parametrize(
    ("container", "codec", "to_pipe"),
    [
        ("flac", "flac", True),
        ("wav", "pcm_s16le", True),
        ("ipod", "aac", False),
        ("webm", "libopus", True),
    ],
)
def test_formats(read_audio, container, codec, to_pipe):
    data = encoded(stereo(2, 48000), 48000, container, codec, to_pipe=to_pipe)
    assert seconds_of_tone(read_audio(data)) == pytest.approx(2, abs=0.05)


def test_a_variable_rate_mp3_with_no_length_header(read_audio):
    noise = np.random.default_rng(0).uniform(-1, 1, 44100)  # So its start suggests a short file.
    samples, options = (
        np.append(noise, tone(5, 44100)),
        {"flags": "qscale", "global_quality": "236"},
    )
    data = encoded(samples, 44100, "mp3", "libmp3lame", to_pipe=True, **options)
    assert b"Xing" not in data
    assert seconds_of_tone(read_audio(data)) == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize(
    ("container", "codec", "second_rate", "is_second_mono"),
    [
        ("mp3", "libmp3lame", 48000, False),
        ("mp3", "libmp3lame", 22050, True),
        ("ogg", "vorbis", 48000, False),
        ("ogg", "libopus", 48000, False),
    ],
)
def test_joined_files(read_audio, container, codec, second_rate, is_second_mono):
    second = (tone if is_second_mono else stereo)(3, second_rate)
    first = encoded(stereo(2, 48000), 48000, container, codec)
    audio = read_audio(first + encoded(second, second_rate, container, codec))
    assert seconds_of_tone(audio) == pytest.approx(5, abs=0.1)


def test_joined_oggs_that_differ_are_refused(read_audio):
    parts = [encoded(stereo(1, rate), rate, "ogg", "vorbis") for rate in (48000, 22050)]
    with pytest.raises(ValueError, match="joined Oggs that differ in rate or channels"):
        read_audio(b"".join(parts))


def test_damage_is_reported_and_the_rest_is_read(read_audio, capsys):
    data = encoded(tone(4, 44100), 44100, "mp3", "libmp3lame")
    middle = len(data) // 2
    audio = read_audio(data[:middle] + bytes(1000) + data[middle + 1000 :])
    assert seconds_of_tone(audio) > 3.7
    assert "packets that are no audio" in capsys.readouterr().err


def test_tags_need_not_be_utf_8(read_audio):
    data = encoded(tone(1, RATE), RATE)
    assert len(read_audio(data.replace(b"Lavf", "Café".encode("cp1252"), 1))) == RATE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_as_editors_save_it(example, tmp_path, encoding):
    (tmp_path / "talk.txt").write_bytes(TYPED.encode(encoding))
    assert example("inputs").read_text(tmp_path / "talk.txt") == TYPED
