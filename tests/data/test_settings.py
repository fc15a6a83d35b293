"""Validation of the `[data]` settings."""

import pytest
from pydantic import ValidationError

from textsr.data.settings import DataSettings
from textsr.searching.settings import SearchSettings


def test_unknown_setting_error_lists_the_valid_names():
    with pytest.raises(ValidationError) as exception_info:
        SearchSettings.model_validate({"data": {"sclae": 2}})
    (error,) = exception_info.value.errors()
    assert error["loc"] == ("data", "sclae")
    assert "no such setting" in error["msg"]
    assert "scale, seed" in error["msg"]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [({"dpi": 75, "reduce": 2}, "not both"), ({"group_by": "("}, "not a regular expression")],
)
def test_invalid_data_settings_are_rejected(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        DataSettings(**settings)
