"""When a search includes the vote."""

import pytest
from support import run_textsr

from textsr.workspace.workspace import Workspace

pytestmark = pytest.mark.drill


def test_only_combine_searches_a_vote_if_the_engine_is_tesserocr(tiny_dataset, tmp_path):
    def get_candidate_kinds():
        return {candidate.kind for candidate in Workspace(tmp_path).load_candidates()}

    run_textsr("search", tiny_dataset, "--out", tmp_path, "--engine", "tesserocr", "--trials", 1, "--steps", 4)
    assert "trial" in get_candidate_kinds()
    assert "vote" not in get_candidate_kinds()
    run_textsr("combine", "--out", tmp_path)
    assert "vote" in get_candidate_kinds()
