"""Seeded properties of the geometric steps, which need no network."""

import time
import tracemalloc

import numpy as np
import pytest

from textsr.imaging.geometry import box_to_quad
from textsr.layout.boxes import TextBox, binarize_map, extract_kernels, fit_rectangle, merge_fragments
from textsr.layout.detection import ProbabilityMap
from textsr.layout.foreground import find_runs
from textsr.layout.frame import Frame, transform_points
from textsr.layout.ordering import order_boxes
from textsr.layout.separators import find_rules, list_rules, remove_creases
from textsr.layout.skew import estimate_skew

LINE_HEIGHT = 20
NO_RULES = np.zeros((0, 4))
PAGE = np.zeros((300, 400), np.uint8)


def make_grid(row_count, widths, pitch=20, gap=30, height=LINE_HEIGHT):
    """Return quads row by row."""
    lefts = np.cumsum([0, *np.add(widths, gap)])
    return np.array(
        [
            box_to_quad((left, row * pitch, left + width, row * pitch + height))
            for row in range(row_count)
            for left, width in zip(lefts, widths, strict=False)
        ]
    )


def get_order(quads, text="and so on", rules=NO_RULES):
    blocks = order_boxes(quads, [text] * len(quads), rules, LINE_HEIGHT)
    return [index for block in blocks for row in block.rows for index in row]


@pytest.mark.parametrize("seed", range(30))
def test_ordering_is_a_permutation(seed):
    generator = np.random.default_rng(seed)
    origins = generator.integers(0, (5, 40), (generator.integers(1, 80), 2)) * (150, 15)
    sizes = generator.uniform((5, 8), (200, 30), origins.shape)
    quads = np.array(
        [
            np.roll(box_to_quad((*origin, *origin + size)), generator.choice([0] * 9 + [1, 2]), 0)
            for origin, size in zip(origins, sizes, strict=True)
        ]
    )
    assert sorted(get_order(quads)) == list(range(len(quads)))


@pytest.mark.parametrize("seed", range(8))
def test_columns_are_ordered_whatever_the_order_of_detection(seed):
    generator = np.random.default_rng(seed)
    column_count = 1 + seed % 4
    quads = make_grid(12, [200] * column_count) + generator.uniform(-2, 2, (12 * column_count, 1, 2))
    permutation = generator.permutation(len(quads))
    expected = np.arange(len(quads)).reshape(12, -1).T.ravel()
    assert permutation[get_order(quads[permutation])].tolist() == expected.tolist()


def test_long_cells_are_a_table_beside_short_cells_or_between_rules():
    assert get_order(make_grid(6, [200, 200, 40])) == list(range(18))
    rules = np.array([[0, y, 430, y] for y in range(0, 140, 20)], float)
    assert get_order(make_grid(6, [200, 200]), rules=rules) == list(range(12))


def test_a_title_that_crosses_no_gutter_precedes_the_columns():
    quads = np.concatenate([make_grid(8, [200] * 3), [box_to_quad((260, -50, 400, -25))]])
    assert get_order(quads)[:3] == [24, 0, 3]


def test_merging_and_ordering_scale_to_ten_thousand_boxes():
    quads = make_grid(100, [40] * 100)
    start_time = time.process_time()
    assert get_order(quads) == list(range(len(quads)))
    assert time.process_time() - start_time < 5
    tracemalloc.start()
    merged = merge_fragments([TextBox(quad, 1) for quad in quads], LINE_HEIGHT)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(merged), peak_bytes < 20e6) == (len(quads), True)


def test_only_fragments_whose_ends_overlap_are_merged():
    boxes = [(0, 0, 105, 20), (100, 1, 200, 21), (210, 0, 300, 20), (0, 12, 200, 32)]
    merged = merge_fragments([TextBox(box_to_quad(box), 1) for box in boxes], LINE_HEIGHT)
    assert sorted(round(np.ptp(box.quad[:, 0]), -1) for box in merged) == [90, 200, 200]


@pytest.mark.parametrize("widths", [[300], [6] * 5, [80, 6, 6]])
@pytest.mark.parametrize("angle_degrees", [-14, 0, 6.5])
def test_skew_is_recovered_from_lines_or_from_single_glyphs(widths, angle_degrees):
    quads = transform_points(Frame.from_angle(PAGE, angle_degrees).to_page, make_grid(7, widths, height=7))
    assert estimate_skew([TextBox(fit_rectangle(quad), 1) for quad in quads]) == pytest.approx(angle_degrees, abs=0.3)


def test_a_weak_bridge_between_kernels_is_removed():
    values = np.zeros((40, 200), np.float32)
    values[8:24, 90:100] = 0.5
    values[8:14, 10:190] = values[18:24, 10:190] = 0.95
    probability_map = ProbabilityMap(values, np.eye(3), 1)
    assert len(extract_kernels(probability_map, binarize_map(probability_map), np.eye(3))) == 2


@pytest.mark.parametrize(("is_crossed", "expected_count"), [(False, 1), (True, 0)])
def test_a_line_that_text_runs_through_is_no_rule(is_crossed, expected_count):
    image, kernel_mask = np.full((200, 200), 255, np.uint8), np.zeros((200, 200), np.uint8)
    image[:, 100] = 100
    kernel_mask[::4] = 1
    kernel_mask[:, 95:106] *= is_crossed
    rules = find_rules(image, LINE_HEIGHT, vertical=True)
    remove_creases(rules, kernel_mask, LINE_HEIGHT)
    assert len(list_rules(rules)) == expected_count


def test_runs_are_joined_across_short_gaps():
    profile = np.array([1, 1, 0, 1, 0, 0, 0, 1], bool)
    assert find_runs(profile, min_gap=2).tolist() == [[0, 4], [7, 8]]
    assert find_runs(np.zeros(3, bool)).shape == (0, 2)
