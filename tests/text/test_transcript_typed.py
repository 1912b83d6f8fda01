"""`align_transcript` on text as people type and save it, and on other kinds of vocabulary."""

import string
import unicodedata

import numpy as np
import pytest

from jax_miops import Vocabulary, Word, align_transcript

from .spoken import LETTERS, aligned, random_sentences, spans_of, speak

LOGITS, SPANS = speak("the naive cafe isn't open today")


@pytest.mark.parametrize(
    "transcript",
    [
        "The NAIVE Cafe isn't oPEN today",
        "“The naive, (cafe) isn\u2019t \u2018open\u2019 today?!”",
        "'The naive cafe' isn`t «open» today…",
        "...The naive... cafe; isn\u02bct *open* _today_",
        "Thé naïve café isn't øpen tođay",
        unicodedata.normalize("NFD", "Thé naïve café isn't open today"),
        "The\r\nnaive\tcafe\r\n\r\n  isn't open today\r\n",
        "The\u00a0naive\u202fcafe\u3000isn't\u2028open\u2009today",
        "\u200eThe na\u00adive cafe™ isn't\u200b open\u200d today",
        "The naive cafe☕\ufe0f isn't open👩\u200d🍳 today🎉",
        "\uff34\uff48\uff45 naive cafe isn't open today",
    ],
)
def test_case_punctuation_accents_and_spaces_do_not_matter(transcript):
    words = align_transcript(LOGITS, transcript, LETTERS)
    assert [word.text for word in words] == transcript.split()
    assert spans_of(words) == SPANS
    assert min(word.score for word in words) > 0.99


def test_a_byte_order_mark_is_not_part_of_the_first_word():
    assert align_transcript(LOGITS, "\ufeffThe naive", LETTERS)[0][:3] == ("The", *SPANS[0])


@pytest.mark.parametrize("mark", ["-", "\u2011", "\u2013", "—", "--", "/", "…", "...", "|"])
def test_a_hyphen_reads_as_a_space_within_its_word(mark):
    words = align_transcript(LOGITS, f"the naive{mark}cafe isn't open today", LETTERS)
    assert spans_of(words) == [SPANS[0], (SPANS[1][0], SPANS[2][1]), *SPANS[3:]]
    assert words[1].score > 0.99


@pytest.mark.parametrize("mark", ["-", "—", "...", "…", "'", '"', "***", "🎉", "♪", "|"])
def test_bare_punctuation_is_never_spoken(mark):
    words = align_transcript(LOGITS, f"{mark} the naive {mark} isn't open today {mark}", LETTERS)
    assert [words.pop(i) for i in (7, 3, 0)] == 3 * [Word(mark, None, None, 0)]
    assert spans_of(words) == SPANS[:2] + SPANS[3:]


def test_ligatures_are_spelt_out():
    logits, spans = speak("fine strasse aeon oeuvre")
    words = align_transcript(logits, "\ufb01ne Straße Æon œuvre", LETTERS)
    assert spans_of(words) == spans
    assert min(word.score for word in words) > 0.99


def test_an_accent_that_the_vocabulary_has_is_kept():
    vocabulary = Vocabulary(["_", "|", "é", "ß", *string.ascii_lowercase])
    logits, spans = speak("le café ferme groß", vocabulary)
    for form in "NFC", "NFD":
        typed = unicodedata.normalize(form, "Le CAFÉ fèrme Groß")
        words = align_transcript(logits, typed, vocabulary)
        assert spans_of(words) == spans
        assert min(word.score for word in words) > 0.99


def test_a_very_long_word_is_one_word():
    text = " ".join(random_sentences(10, 0))
    logits, spans = speak(text)
    assert aligned(logits, text.replace(" ", "-")) == [(spans[0][0], spans[-1][1])]


@pytest.mark.parametrize(
    "number", ["1984", "21st", "$3.50", "½", "Москва", "東", "&", "%", "+", "="]
)
def test_a_word_that_cannot_be_spelt_takes_the_speech_between_its_neighbours(number):
    logits, spans = speak("it was written nineteen eighty four by some author")
    words = align_transcript(logits, f"it was written — {number} by some author", LETTERS)
    assert words[4] == Word(number, spans[3][0], spans[5][1], 0)
    assert spans_of(words[:3] + words[5:]) == spans[:3] + spans[6:]


def test_several_in_a_row_share_the_speech():
    logits, spans = speak("please dial seven three eight right away")
    assert aligned(logits, "please dial 7 3 8 right away") == spans
    assert aligned(logits, "1 2 3 4 5 6 7") == spans


def test_a_number_at_an_end_takes_only_the_speech_beside_it():
    others = ".".join(random_sentences(4, 0))
    logits, spans = speak(f"{others}. twelve people were counted before nine. {others}")
    assert aligned(logits, "12 people were counted before 9") == spans[32:38]


def test_a_number_takes_at_most_a_few_seconds():
    logits, spans = speak("the final count was " + " ".join(random_sentences(10, 0)))
    start, end = aligned(logits, "the final count was 1984")[-1]
    assert start == spans[4][0] < end <= start + 200


def test_a_number_with_no_speech_beside_it_is_not_spoken():
    assert aligned(LOGITS, "the naive cafe 42 isn't open today")[3] is None
    logits, spans = speak("the final count was" + 20 * "." + "something else")
    assert aligned(logits, "the final count was 42") == [*spans[:4], None]


def test_a_number_in_unspoken_text_is_not_spoken():
    first, middle, last = random_sentences(3, 0)
    logits, spans = speak(f"{first}. {middle}. {last}")
    found = aligned(logits, f"{first} exactly 42 jazzy quizzes {last}")
    assert found == spans[:8] + 4 * [None] + spans[16:]


def test_word_pieces_may_be_emitted_in_any_spelling():
    pieces = ["▁the", "▁qu", "ick", "▁brown", "▁f", "ox", "own", "▁br", "▁ju", "mp"]
    vocabulary = Vocabulary(["<blk>", "▁", *pieces, *string.ascii_lowercase], delimiter="▁")
    heard = ["▁the", "▁qu", "ick", "▁br", "own", "▁f", "o", "x", "▁ju", "mp", "s"]
    path = np.repeat([vocabulary.tokens.index(piece) for piece in heard], 2)
    path[1::2] = 0
    logits = 14 * np.eye(len(vocabulary), dtype=np.float32)[path]
    words = align_transcript(logits, "The quick, brown fox jumps. Nevermore", vocabulary)
    assert spans_of(words) == [(0, 1), (2, 5), (6, 9), (10, 15), (16, 21), None]
    assert min(word.score for word in words[:5]) > 0.99


CHINESE = Vocabulary(["<pad>", *"今天气很好我们去公园散步年二零四他不在家", "ok"], delimiter=None)


def test_with_no_delimiter_each_token_is_a_word():
    logits, spans = speak("今天天气很好.我们去公园散步ok", CHINESE)
    words = align_transcript(logits, "今天天气很好。 我们去公园散步OK\uff01", CHINESE)
    assert [word.text for word in words] == [*"今天天气很好。我们去公园散步", "OK", "\uff01"]
    assert spans_of(words) == [*spans[:6], None, *spans[6:], None]


def test_with_no_delimiter_text_may_be_unspoken_or_unspelt():
    logits, spans = speak("今天天气很好.二零二四年我们去公园散步", CHINESE)
    found = aligned(logits, "他不在家今天天气很好2024年我们去公园散步", CHINESE)
    assert found == 4 * [None] + spans[:6] + [(spans[6][0], spans[9][1])] + spans[10:]


def test_with_no_delimiter_tokens_may_be_phones():
    phones = Vocabulary(["_", "HH", "AH", "L", "OW", "W", "ER", "D", "H"], delimiter=None)
    logits, spans = speak("HH AH L OW W ER L D", phones)
    assert aligned(logits, "hh ah l ow w er l d", phones) == spans


def test_letters_with_no_delimiter_token_keep_the_typed_words():
    vocabulary = Vocabulary(["-", *string.ascii_lowercase, "'"])
    logits = one_hot([0, *vocabulary.spell("red"), 0, *vocabulary.spell("fox"), 0], vocabulary)
    words = align_transcript(logits, "Red fox.", vocabulary)
    assert [word[:3] for word in words] == [("Red", 1, 4), ("fox.", 5, 8)]


def test_a_list_keeps_the_callers_words():
    typed = ["The naive", "", "café", "isn't open", "today"]
    words = align_transcript(LOGITS, typed, LETTERS)
    assert [word.text for word in words] == typed
    pairs = [(SPANS[0][0], SPANS[1][1]), None, SPANS[2], (SPANS[3][0], SPANS[4][1]), SPANS[5]]
    assert spans_of(words) == pairs
    logits, spans = speak("今天天气很好", CHINESE)
    expected = [(spans[i][0], spans[i + 1][1]) for i in (0, 2, 4)]
    assert aligned(logits, ("今天", "天气", "很好。"), CHINESE) == expected


@pytest.mark.parametrize(
    "tokens",
    [
        [*"我们去公园ok。"],
        ["▁", "▁我们", "公园", *"我们去公园ok"],
        ["▁", "▁ok", "去", *(f"<0x{byte:02X}>" for byte in range(256))],
        ["##k", *"我们去公园o"],
    ],
    ids=["characters", "pieces", "bytes", "wordpiece"],
)
def test_each_han_character_is_a_word(tokens):
    vocabulary = Vocabulary(["<pad>", *tokens])
    logits, spans = speak("我们去公园ok", vocabulary)
    words = align_transcript(logits, "「我们去」公园OK\uff01", vocabulary)
    assert [word.text for word in words] == ["「我", "们", "去」", "公", "园", "OK\uff01"]
    assert spans_of(words) == spans


def test_a_symbol_that_is_a_token_is_spelt():
    vocabulary = Vocabulary(["_", " ", *string.ascii_lowercase, "&", "|", "%", "5"])
    logits, spans = speak("salt & pepper | 5%", vocabulary)
    words = align_transcript(logits, "Salt & pepper | 5%", vocabulary)
    assert spans_of(words) == spans
    assert min(word.score for word in words) > 0.99


@pytest.mark.parametrize("spoken", ["no, i thank you!", "no i thank you", "no! i, thank you"])
def test_a_word_has_the_frames_of_the_marks_that_were_emitted(spoken):
    vocabulary = Vocabulary(["_", "|", ",", "!", *string.ascii_lowercase])
    logits, spans = speak(spoken, vocabulary)
    words = align_transcript(logits, "No, I, thank you!", vocabulary)
    assert [word.start for word in words] == [start for start, _ in spans]
    assert spans_of(words)[1:] == spans[1:]
    assert (words[0].end == spans[0][1]) == ("no!" not in spoken)
    assert min(word.score for word in words) > 0.99


@pytest.mark.parametrize(
    "label",
    [
        "[00:49]",
        "(1:02:03)",
        "0:49\n",
        "12\r\n00:00:49,000 --> 00:00:52,500\r\n",
        "ANN:",
        ">> Dr. Ann Lee:",
        "Speaker 2:",
        "[00:49] SPEAKER_01:",
        "Ann (00:49):",
        "Ann Lee  0:00:49\n",
        "张三\uff1a",
        "[door slams]",
    ],
)
def test_time_stamps_and_speakers_take_no_speech(label):
    logits, spans = speak("thank you ann um and so we begin today")
    found = aligned(logits, f"Thank you, Ann.\n{label} We begin today.")
    assert (found[:3], set(found[3:-3]), found[-3:]) == (spans[:3], {None}, spans[-3:])


def test_what_only_looks_like_a_stamp_or_a_speaker_is_spoken():
    logits, spans = speak("chapter two we meet at ten thirty sharp")
    found = aligned(logits, "[00:49] Chapter 2: We meet at\n10:30 sharp")
    assert found == [None, *spans[:5], (spans[5][0], spans[6][1]), spans[7]]
    assert aligned(logits, "[00:49]we meet") == spans[2:4]


def one_hot(path, vocabulary):
    return 14 * np.eye(len(vocabulary), dtype=np.float32)[path]


def test_a_subtitles_markup_is_not_spelt():
    transcript = "<i>the naive</i> <b>cafe</b> isn't <U>open</U> today"
    words = align_transcript(LOGITS, transcript, LETTERS)
    assert ([word.text for word in words], spans_of(words)) == (transcript.split(), SPANS)
    assert min(word.score for word in words) > 0.99
