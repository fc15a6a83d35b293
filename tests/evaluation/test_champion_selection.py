from dataclasses import dataclass

import pytest

from textsr.evaluation.metrics import Score
from textsr.evaluation.significance import select_champion


@dataclass
class ScoredModel:
    cost: int
    errors: list[int]

    @property
    def validation(self):
        return Score(errors=self.errors, lengths=[10] * len(self.errors), word_error=0)


CHEAP = ScoredModel(1, [2, 0] * 15)
INSIGNIFICANTLY_BETTER = ScoredModel(5, [0, 2] * 14 + [0, 1])
SIGNIFICANTLY_BETTER = ScoredModel(9, [1, 0] * 15)


@pytest.mark.parametrize(
    ("candidates", "default_model", "expected"),
    [
        ([CHEAP, INSIGNIFICANTLY_BETTER], None, CHEAP),
        ([CHEAP, INSIGNIFICANTLY_BETTER, SIGNIFICANTLY_BETTER], None, SIGNIFICANTLY_BETTER),
        ([CHEAP, INSIGNIFICANTLY_BETTER], INSIGNIFICANTLY_BETTER, INSIGNIFICANTLY_BETTER),
        ([CHEAP, SIGNIFICANTLY_BETTER], CHEAP, SIGNIFICANTLY_BETTER),
    ],
)
def test_only_a_significant_gain_replaces_a_cheaper_or_default_model(candidates, default_model, expected):
    assert select_champion(candidates, default_model) is expected
