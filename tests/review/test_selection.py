"""The order in which lines are offered."""

from hypothesis import given
from hypothesis import strategies as st

from textsr.ocr.text import Token
from textsr.review.selection import LineSelector


def select_lines(lines):
    """Return the indices of `lines`, each a text, a confidence and a page, in the order in which they are offered."""
    selector = LineSelector()
    for index, (text, confidence, page) in enumerate(lines):
        selector.add_line(index, [Token(word, (0, 0, 1, 1), confidence) for word in text.split()], page)
    return [selector.pop_line() for _ in range(len(selector))]


def test_uncertain_line_comes_first():
    assert select_lines([("alpha beta", 0.99, 0), ("gamma zeta", 0.6, 1)]) == [1, 0]


def test_repeated_line_comes_after_a_new_one():
    assert select_lines([("running head", 0.6, 0), ("running head", 0.6, 1), ("other things", 0.7, 2)]) == [0, 2, 1]


def test_line_on_a_new_page_comes_first_among_equals():
    assert select_lines([("abc", 0.6, 0), ("def", 0.6, 0), ("ghi", 0.6, 1)]) == [0, 2, 1]


# Training flushes subnormal numbers to zero in the whole process, and Hypothesis then refuses to generate them.
@given(
    st.lists(
        st.tuples(st.text("ab ", max_size=9), st.floats(0, 1, allow_subnormal=False), st.integers(0, 2)), max_size=12
    )
)
def test_every_line_is_offered_once(lines):
    assert sorted(select_lines(lines)) == list(range(len(lines)))
