import html
import re

import pytest

from jax_miops import Word

FRAME_MS = 20
MARKED_UP = r"Q&A 5% <b>bold</b> C:\new\house\N {\i1}x {y} a --> b &amp;"


def timed(text):
    """`word@10` is spoken on frames 10 to 15. Returns the bare text, and its words."""
    words = []
    for each in text.split():
        word, _, at = each.partition("@")
        words.append(Word(word, int(at), int(at) + 5, 1) if at else Word(word, None, None, 0))
    return re.sub(r"@\d+", "", text), words


@pytest.fixture
def cues(example):
    def of(marked):
        text, words = timed(marked)
        found = example("subtitles").cues_of(text, words, FRAME_MS)
        return [(text[cue.first : cue.stop], cue.start_ms, cue.end_ms) for cue in found]

    return of


def test_they_break_at_sentences_and_pauses(cues):
    assert cues("One@0 two@25 “three.”@50 Four@60 five@70 six@105") == [
        ("One two “three.”", 0, 1100),
        ("Four five", 1200, 2100),
        ("six", 2100, 3100),
    ]


@pytest.mark.parametrize(
    "text",
    ["Dr.@0 Lee@5", "No.@0 Go.@5", "Ask@0 for@25 Dr.@50 J.@60 Lee@70 of@80 U.S.@90 Steel@99"],
)
def test_an_abbreviation_or_a_very_short_sentence_ends_none(cues, text):
    assert [cue[0] for cue in cues(text)] == [timed(text)[0]]


def test_they_have_two_lines_and_last_six_seconds_at_most(cues):
    assert len(cues(" ".join(f"nineteen@{5 * i}" for i in range(9)))) == 2
    assert len(cues(" ".join(f"a@{25 * i}" for i in range(13)))) == 2


def test_unspoken_words_stay_with_their_sentence(cues):
    text = "[00:49] ANN: Salt@0 & pepper@10 % too.\nBo Lee: Yes@100 ? [laughs] Fine@200 then."
    assert [cue[0] for cue in cues(text)] == [
        "[00:49] ANN: Salt & pepper % too.",
        "Bo Lee: Yes ?",
        "[laughs] Fine then.",
    ]


def test_a_long_unspoken_passage_is_left_out(cues):
    passage = "This was cut from the talk. " * 3
    text = f"{passage} Here@0 now. {passage} ANN: There@10 too. {passage}"
    assert [cue[0] for cue in cues(text)] == ["Here now.", "ANN: There too."]
    assert cues(passage) == cues("") == []


@pytest.mark.parametrize(
    ("name", "start", "markup"),
    [
        ("a.srt", "1\n00:00:00,000 --> 00:00:01,000\n", r"<b|</b|\{\\|-->"),
        ("a", "1\n00:00:00,000 --> 00:00:01,000\n", r"<b|</b|\{\\|-->"),
        ("a.VTT", "WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\n", "[<>]"),
        ("a.ass", "Dialogue: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,", r"\\[nh]|[^\\]\{"),
    ],
)
def test_each_format_keeps_the_text_as_typed(example, tmp_path, name, start, markup):
    text, words = timed(" ".join(f"{word}@0" for word in MARKED_UP.split()))
    example("subtitles").write(tmp_path / name, text, words, FRAME_MS)
    body = (tmp_path / name).read_text(encoding="utf-8").partition(start)[2]
    assert not re.search(markup, body)
    if name == "a.VTT":
        body = html.unescape(body)
    if name == "a.ass":
        body = body.replace(r"\N", " ").replace(r"\{", "{")
    assert body.replace("\u2060", "").split() == MARKED_UP.split()
