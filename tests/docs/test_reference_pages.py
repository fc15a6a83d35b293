"""The generated reference pages match the code."""

import ast
import runpy
from pathlib import Path

import pytest

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
EXAMPLE_CLASS = '''
class Example:
    """An example.

    Attributes:
        in_docstring: The first line,
            and the second.
    """

    beside: int = 1  # beside the field
    undescribed: str = "# not a comment"
    # Above the field,
    # on two lines.
    above: int = 2
    in_docstring: int = 3
'''


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(DOCS_DIRECTORY / "generate_reference.py"))


@pytest.fixture(scope="module")
def generated_pages(generator):
    return generator["generate_pages"]()


@pytest.mark.parametrize("file_name", ["python-api.md", "settings.md"])
def test_committed_page_is_current(generated_pages, file_name):
    assert (DOCS_DIRECTORY / file_name).read_text("utf-8") == generated_pages[file_name], "Run `make docs`."


@pytest.mark.parametrize(
    ("field_name", "expected_description"),
    [
        ("beside", "beside the field"),
        ("undescribed", ""),
        ("above", "Above the field, on two lines."),
        ("in_docstring", "The first line, and the second."),
    ],
)
def test_field_description_comes_from_comment_or_docstring(generator, field_name, expected_description):
    descriptions = generator["read_field_descriptions"](EXAMPLE_CLASS, ast.parse(EXAMPLE_CLASS).body[0])
    assert descriptions[field_name] == expected_description
