"""The word prior and the fusion of posteriors, on posteriors that are written by hand."""

import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import render_text_image

import textsr
from textsr.decoding.decoder import PageDecoder
from textsr.decoding.word_prior import WordPrior, select_collection_words
from textsr.errors import TextsrError
from textsr.imaging.geometry import box_to_quad
from textsr.ocr.ctc import CtcPosteriors, average_posteriors, select_top_classes
from textsr.ocr.text import Line, Token
from textsr.reader.loading import load_reader_bundle

CHARACTERS = ["", " ", *string.ascii_letters, *string.digits, *".,-ß"]
ENGLISH = WordPrior("eng")


def make_line(text, alternatives=None, row=1, characters=CHARACTERS, frames_per_character=2):
    """Return a line that decodes greedily to `text`. `alternatives` maps an index to (character, posterior)."""
    classes = {character: index for index, character in enumerate(characters)}
    probabilities = np.zeros((frames_per_character * len(text) + 1, len(characters)), np.float32)
    probabilities[:, 0] = 1
    frames = list(range(1, frames_per_character * len(text) + 1, frames_per_character))
    for index, (character, frame) in enumerate(zip(text, frames, strict=True)):
        alternative, posterior = (alternatives or {}).get(index, ("", 0))
        probabilities[frame, 0] = 0
        probabilities[frame, [classes[character], classes[alternative]]] = 1 - posterior, posterior
    posteriors = CtcPosteriors(*select_top_classes(probabilities), characters, classes, frames)
    tokens = tuple(Token(word, (50 * index, 0, 50 * index + 40, 10), 1.0) for index, word in enumerate(text.split()))
    return Line(tokens, box_to_quad((0, 0, 200, 10)), row=row, posteriors=posteriors)


def decode_line(*weighted_lines, prior=ENGLISH):
    return PageDecoder(prior.score_token).decode_lines([weighted_lines])[0]


@pytest.mark.parametrize(
    ("text", "alternatives", "expected"),
    [
        ("the mcdern world", {5: ("o", 0.2)}, "the modern world"),
        ("a wor1d apart", {5: ("l", 0.2)}, "a world apart"),
        ("well-knovn", {8: ("w", 0.2)}, "well-known"),
        ("gov ernment house", {3: ("", 0.3)}, "government house"),
    ],
)
def test_prior_corrects_an_uncertain_word(text, alternatives, expected):
    assert decode_line((make_line(text, alternatives), 1)).text == expected


@pytest.mark.parametrize(
    ("text", "alternatives"),
    [
        ("the mcdern world", {5: ("o", 0.005)}),
        ("code S0LD42", {6: ("O", 0.45)}),
        ("size 1S", {5: ("I", 0.45)}),
        ("total 10.50", {7: ("O", 0.45)}),
        ("notebook", {4: (" ", 0.1)}),
        ("self.row", {4: (" ", 0.3)}),
    ],
    ids=["confident", "serial number", "short code", "amount", "compound", "attribute"],
)
def test_prior_leaves_text_unchanged(text, alternatives):
    assert decode_line((make_line(text, alternatives), 1)).text == text


def test_prior_of_weight_zero_changes_nothing():
    line = make_line("the mcdern world", {5: ("o", 0.4)})
    assert decode_line((line, 1), prior=WordPrior("eng", weight=0)).text == line.text


def test_custom_word_is_preferred():
    line = make_line("Dr Quorlthax", {8: ("f", 0.2)})
    assert decode_line((line, 1), prior=WordPrior("eng", ["Quorlfhax"])).text == "Dr Quorlfhax"


def test_unlisted_german_compound_is_scored_by_its_parts():
    line = make_line("Gurkenministcrium", {12: ("e", 0.2)})
    assert decode_line((line, 1), prior=WordPrior("deu")).text == "Gurkenministerium"


@pytest.mark.parametrize(
    ("variant", "modern"),
    [("gefuehrt", "geführt"), ("Laeuse", "Läuse"), ("Feuerloescher", "Feuerlöscher"), ("nöthigſten", "nötigsten")],
)
def test_older_german_spelling_gets_the_bonus_of_the_modern_one(variant, modern):
    prior = WordPrior("deu")
    assert prior.score_token(variant) >= prior.score_token(modern) > 0  # a longer spelling is less likely by chance


def test_german_spelling_variants_do_not_apply_to_english():
    assert ENGLISH.score_token("waither") == 0 < ENGLISH.score_token("waiter")


def test_double_hyphen_of_fraktur_separates_the_parts_of_a_word():
    prior = WordPrior("deu")
    assert prior.score_token("Kronen⸗Zeitung") == prior.score_token("Kronen-Zeitung") > 0


def test_word_that_is_hyphenated_at_a_line_end_is_scored_whole():
    lines = [make_line("the infor-", {9: ("", 0.2)}), make_line("matiou is", {5: ("n", 0.2)}, row=2)]
    decoded = PageDecoder(ENGLISH.score_token).decode_lines([[(line, 1)] for line in lines])
    assert [line.text for line in decoded] == ["the infor-", "mation is"]


@pytest.mark.parametrize(("secondary_weight", "expected"), [(0.1, "no 4711"), (0.43, "no 4771")])
def test_branches_of_one_recognizer_are_averaged_by_weight(secondary_weight, expected):
    primary, secondary = make_line("no 4711", {5: ("7", 0.4)}), make_line("no 4771")
    assert decode_line((primary, 1), (secondary, secondary_weight)).text == expected


@pytest.mark.parametrize(("secondary_weight", "expected"), [(0.05, "no 4711"), (1, "no 4771")])
def test_other_recognizer_rescores_the_hypotheses(secondary_weight, expected):
    primary = make_line("no 4711", {5: ("7", 0.3)})
    secondary = make_line("no 4771", {5: ("1", 0.02)}, characters=list(CHARACTERS), frames_per_character=3)
    assert decode_line((primary, 1), (secondary, secondary_weight)).text == expected


def test_text_of_another_line_is_ignored():
    assert decode_line((make_line("no 4711"), 1), (make_line("xyzzyxy"), 9)).text == "no 4711"


def test_confidence_is_the_posterior_of_the_word():
    line = decode_line((make_line("no 4711", {5: ("7", 0.25)}), 1))
    assert [token.confidence for token in line.tokens] == pytest.approx([1, 0.75])


def test_corrected_word_keeps_its_box():
    line = make_line("the mcdern world", {5: ("o", 0.2)})
    assert [token.box for token in decode_line((line, 1)).tokens] == [token.box for token in line.tokens]


@given(
    st.lists(st.text("abeht1.-", min_size=1, max_size=5), min_size=1, max_size=4),
    st.dictionaries(
        st.integers(0, 20), st.tuples(st.sampled_from(["", " ", "n", "o"]), st.floats(0, 0.49, allow_subnormal=False))
    ),
)
def test_decoded_line_has_one_ordered_frame_for_each_character(words, alternatives):
    text = " ".join(words)
    alternatives = {index: pair for index, pair in alternatives.items() if text[index : index + 1] != pair[0]}
    line = decode_line((make_line(text, alternatives), 1))
    frames = list(line.posteriors.character_frames)
    assert len(frames) == len(line.text)
    assert frames == sorted(frames)


def test_average_of_posteriors_sums_to_one():
    members = [make_line("abc", {1: ("x", 0.3)}).posteriors, make_line("ayc").posteriors]
    assert average_posteriors(members, [1, 0.43]).probabilities.sum(1) == pytest.approx(1)


def test_collection_words_recur_and_have_no_digits():
    assert select_collection_words(["Quorl, 4711 once", "(quorl) 4711"]) == ["quorl"]


def test_words_file_is_added_to_the_reader(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text("Zwölfaxing\r\nQuorl\r\n", "utf-8-sig")
    assert load_reader_bundle(words=path).custom_words == ["Quorl", "Zwölfaxing"]


def test_words_none_turns_the_prior_off():
    assert load_reader_bundle(words="none").spec.decoder.prior_weight == 0


@pytest.mark.parametrize(("content", "message"), [(None, "cannot be read"), ("Zwölf".encode("utf-16"), "not UTF-8")])
def test_unreadable_words_file_is_rejected(tmp_path, content, message):
    path = tmp_path / "words.txt"
    if content:
        path.write_bytes(content)
    with pytest.raises(TextsrError, match=message):
        load_reader_bundle(words=path)


def test_prior_lowers_the_errors_on_small_print():
    text = "These children remember nothing about their previous summer holidays in the mountains"
    images = [
        render_text_image(text, 6, font_name=font) for font in ("DejaVuSerif", "DejaVuSerif-Italic", "STIXGeneral")
    ]

    def count_correct_words(words):
        return sum(len(set(textsr.read(image, words=words)[0].text.split()) & set(text.split())) for image in images)

    assert count_correct_words(None) > count_correct_words("none")
