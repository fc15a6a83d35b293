"""The MLflow pyfunc model that serves a reader. It needs only MLflow and the packages for reading.

Registered models import `ReaderModel` from this module, so neither may be renamed.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from mlflow.telemetry import set_telemetry_client

from textsr.errors import InvalidImageError
from textsr.reader.loading import load_reader_bundle
from textsr.reader.page_processor import read_source
from textsr.reader.spec import ReaderBundle

SERVED_ARTIFACT = "served"
BOX_FIELDS = ("left", "top", "right", "bottom")


class ReaderModel(PythonModel):
    """Returns the text and the word boxes of image files and PDFs."""

    _skip_type_hint_validation = True  # the signature is passed explicitly when the model is logged

    def load_context(self, context: PythonModelContext) -> None:
        """Locate the reader among the artifacts of `context`, and turn off telemetry in the serving process."""
        # Importing textsr has set the variables, but MLflow created its telemetry client before that.
        set_telemetry_client()
        self._bundle_path = context.artifacts[SERVED_ARTIFACT]

    @cached_property
    def _bundle(self) -> ReaderBundle:
        return load_reader_bundle(self._bundle_path)

    def _read_file(self, file_bytes: bytes) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
            path = Path(directory, "image")
            path.write_bytes(file_bytes)
            try:
                pages = read_source(path, self._bundle, "auto")
            except InvalidImageError as error:
                raise MlflowException.invalid_parameter_value(str(error).replace(str(path), "The image")) from None
        words = [
            {"text": word.text, "page": page.page, "confidence": word.confidence}
            | dict(zip(BOX_FIELDS, map(int, word.box), strict=True))
            for page in pages
            for word in page.words
        ]
        return {"text": "\f".join(page.text for page in pages), "words": words}

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Read each row of `model_input`, whose column `image` holds the bytes of an image file or a PDF."""
        return [self._read_file(file_bytes) for file_bytes in model_input["image"]]
