"""Errors that the user can correct. The command line prints their message without a traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class TextsrError(Exception):
    """The base class of errors that the user can correct. The message names the cause."""


class InvalidImageError(TextsrError):
    """An image or a PDF cannot be decoded, or it exceeds a size limit."""


class EngineError(TextsrError):
    """An OCR engine timed out or crashed on one image."""


class DivergenceError(TextsrError):
    """A training loss became NaN or infinite."""


# MLflow models that earlier releases registered contain a script that imports this name.
BadImage = InvalidImageError


def describe_validation_error(error: "ValidationError") -> str:
    """Return a one-line message that names each setting that `error` rejects, and the reason."""
    problems = (
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
        for problem in error.errors()
    )
    return f"Invalid setting. {'; '.join(problems)}."
