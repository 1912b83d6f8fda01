"""The command, with a stand-in for the model."""

import string
from pathlib import Path

import numpy as np
import pytest

from jax_miops import Vocabulary
from speech_example.sounds import encoded, tone

VOCABULARY = Vocabulary(["_", "|", *string.ascii_uppercase])


@pytest.fixture
def transcribe(example, monkeypatch, tmp_path, capsys):
    """Runs a command line beside a.wav, in which the model hears some text."""
    module = example("transcribe")
    monkeypatch.chdir(tmp_path)
    Path("a.wav").write_bytes(encoded(tone(0.1, 16000), 16000))

    def run(line, heard=None):
        if heard is None:
            monkeypatch.delattr(module.wav2vec2, "load")
        else:
            path = np.outer(VOCABULARY.encode(heard)[0], [1, 0]).ravel()
            logits = 12 * np.eye(len(VOCABULARY), dtype=np.float32)[path]
            logits[:, VOCABULARY.tokens.index("K")] += 11 * (path == VOCABULARY.tokens.index("C"))
            monkeypatch.setattr(module.wav2vec2, "load", lambda: (None, VOCABULARY))
            monkeypatch.setattr(module, "listen", lambda *_: logits)
        monkeypatch.setattr("sys.argv", ["transcribe.py", *line.split()])
        module.main()
        return capsys.readouterr().out

    return run


def test_it_decodes_with_a_hot_word(transcribe):
    Path("true.txt").write_text("Ask Karla-Jo.", encoding="utf-16")
    printed = transcribe("a.wav --hot-word Karla --reference true.txt --srt a.srt", "ask carla jo")
    assert printed == "ASK KARLA JO\nWord error rate: 0.0%\n"
    assert Path("a.srt").read_text() == "1\n00:00:00,000 --> 00:00:01,000\nASK KARLA JO\n\n"


def test_a_recording_with_no_frames(transcribe):
    assert transcribe("a.wav --srt a.srt", "") == "\n"


def test_a_time_stamp_and_a_name_take_no_speech(transcribe):
    Path("typed.txt").write_text("[00:49] Zoë: Salt & pepper.", encoding="cp1252")
    line = "a.wav --transcript typed.txt --subtitles a.vtt"
    assert transcribe(line, "well salt and pepper").count("not spoken") == 2
    lines = Path("a.vtt").read_text(encoding="utf-8").splitlines()
    assert lines[3:5] == ["00:00:00.200 --> 00:00:01.200", "[00:49] Zoë: Salt &amp; pepper."]


@pytest.mark.parametrize(
    ("reference", "text", "rate"),
    [
        ("He was\nnot — ill.", "HE WAS NOT WELL", 0.25),
        ("ill-disposed and/or odd…so—yes", "ILL DISPOSED AND OR ODD SO YES", 0),
        ("“Don\u2019t,” said Zoë.", "DON'T SAID ZOE", 0),
        ("It cost 1,000", "IT COST", 1 / 3),
    ],
)
def test_the_error_rate_counts_only_what_can_be_heard(example, reference, text, rate):
    assert example("transcribe").word_error_rate(reference, text) == rate


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.wav", "absent.wav as audio: No such file"),
        ("blank.txt", "cannot read blank.txt as audio"),
        ("a.wav --transcript a.wav", "a.wav is not plain text"),
        ("a.wav --reference blank.txt", "blank.txt has no words"),
        ("a.wav --srt absent/a.srt", "No such file.*a.srt"),
        ("a.wav --srt blank.txt", "blank.txt must end in the name of a subtitle format: srt, vtt"),
    ],
)
def test_a_bad_file_is_named_before_the_model_loads(transcribe, line, message):
    Path("blank.txt").write_text(" ...\n")
    with pytest.raises(SystemExit, match=message):
        transcribe(line)
