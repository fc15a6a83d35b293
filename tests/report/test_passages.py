"""The comparison of texts marks real differences, and only those."""

from collections import Counter
from itertools import batched

from hypothesis import example, given
from hypothesis import strategies as st
from support import generate_prose

from textsr.report.passages import count_confusions, diff_characters, find_changed_passages, find_differences

SHORT_TEXTS = st.text("abc ", max_size=20)
REPETITIVE_TEXTS = st.lists(st.sampled_from(["a", "b", "the", "tbe", "of", "4711"]), max_size=40).map(" ".join)


def format_segments(segments):
    formats = {"equal": "{}", "wrong": "[{}]", "missing": "({})"}
    return "".join(formats[tag].format(text) for tag, text in segments)


def format_passages(reference, before, after):
    passages = find_changed_passages(reference, before, after)
    return [(it.reference, format_segments(it.before), format_segments(it.after)) for it in passages]


@given(SHORT_TEXTS, SHORT_TEXTS)
def test_diff_segments_concatenate_to_the_prediction(prediction, reference):
    assert "".join(text for tag, text in diff_characters(prediction, reference) if tag != "missing") == prediction


@given(SHORT_TEXTS, SHORT_TEXTS)
def test_diff_marks_errors_only_if_the_texts_differ(prediction, reference):
    assert all(tag == "equal" for tag, _ in diff_characters(prediction, reference)) == (prediction == reference)


@given(REPETITIVE_TEXTS, REPETITIVE_TEXTS)
@example("", "a")
@example("a", "")
def test_differences_are_exactly_the_words_that_the_other_text_lacks(prediction, reference):
    differences = find_differences(prediction, reference)
    predicted_words, reference_words = Counter(prediction.split()), Counter(reference.split())
    assert Counter(" ".join(it.prediction for it in differences).split()) == predicted_words - reference_words
    assert Counter(" ".join(it.reference for it in differences).split()) == reference_words - predicted_words


@given(REPETITIVE_TEXTS, REPETITIVE_TEXTS, REPETITIVE_TEXTS)
def test_passages_show_only_words_that_were_predicted(reference, before, after):
    passages = list(find_changed_passages(reference, before, after))
    for prediction, side in ((before, "before"), (after, "after")):
        texts = ["".join(text for tag, text in getattr(it, side) if tag != "missing") for it in passages]
        assert Counter(" ".join(texts).split()) <= Counter(prediction.split())


@given(st.integers(0, 1000), st.randoms(use_true_random=False))
def test_only_injected_errors_are_marked_in_a_reordered_page(seed, random):
    """Injected errors are written with "#" and "@", which the reference lacks."""
    reference_words = generate_prose(seed, 400).split()
    words = list(reference_words)
    misread_indices = random.sample([index for index in range(4, len(words), 12) if len(words[index]) > 3], 1)
    for index in misread_indices:
        words[index] = f"{words[index][:-1]}#"
    blocks = list(batched(words, 24, strict=False))
    random.shuffle(blocks)
    blocks.insert(random.randrange(len(blocks)), ("@@@", "@@"))
    reference, prediction = " ".join(reference_words), " ".join(word for block in blocks for word in block)
    passages = list(find_changed_passages(reference, reference, prediction))
    assert all(tag == "equal" for passage in passages for tag, _ in passage.before)
    marked = [(tag, text) for passage in passages for tag, text in passage.after if tag != "equal"]
    assert sorted(marked) == [("wrong", "#"), ("wrong", "@@@ @@")]


def test_words_that_the_label_lacks_do_not_strike_out_correct_text():
    reference = "Dear Sir, We have agreed to the terms."
    passages = format_passages(reference, f"Dear Sir, Page 2 of 7 {reference[10:]}", reference)
    assert passages == [("Dear Sir, We have", "Dear Sir, [Page 2 of 7] We have", "Dear Sir, We have")]


def test_changed_passage_is_matched_to_a_reordered_reference():
    start, end = " ".join(generate_prose(1, 60).split()), "the sum of 4711 pounds was paid"
    passages = format_passages(f"{end} {start}", f"{start} {end}", f"{start} {end.replace('4711', '47l1')}")
    assert passages == [("sum of 4711 pounds was", "sum of 4711 pounds was", "sum of 47[l]1 pounds was")]


def test_dropped_words_are_marked_as_missing():
    assert format_passages("a b c d", "a d", "a b c d") == [("a b c d", "a (b c) d", "a b c d")]


def test_error_that_both_predictions_have_is_not_a_change():
    assert format_passages("one two", "one tw0", "one tw0") == []


def test_confusions_count_only_short_errors():
    counts = count_confusions(["tbe rnodern tbing", "zzzzzz"], ["the modern thing", "lost"])
    assert counts == {("h", "b"): 2, ("m", "rn"): 1}
