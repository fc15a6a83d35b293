"""The base classes of settings and of stored records."""

import hashlib
import json
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from textsr.errors import TextsrError


class Settings(BaseModel):
    """Immutable, and strict about keys, so that a misspelled setting is an error."""

    # A field whose stored key differs from its attribute name declares the key as its alias.
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
        validate_by_name=True,
        validate_by_alias=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _list_valid_names(cls, values: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(values)
        except ValidationError as error:
            unknown = [problem for problem in error.errors() if problem["type"] == "extra_forbidden"]
            if not unknown:
                raise
            names = ", ".join(sorted(cls.model_fields)) or "none"
            cause = PydanticCustomError("unknown_setting", f"there is no such setting (the valid ones are {names})")
            problems = [InitErrorDetails(type=cause, loc=problem["loc"], input=problem["input"]) for problem in unknown]
            raise ValidationError.from_exception_data(cls.__name__, problems) from None

    def edited(self, **changes: object) -> Self:
        """Return a validated copy with `changes`. A dict edits the nested settings of that name in the same way."""
        fields = {name: value for name, value in self if name in self.model_fields_set}
        for name, change in changes.items():
            inner = getattr(self, name, None)
            fields[name] = (
                inner.edited(**change) if isinstance(change, dict) and isinstance(inner, Settings) else change
            )
        return self.model_validate(fields)

    def compute_digest(self) -> str:
        """Return a short hash of the values. Defaults are omitted, so adding a setting changes no existing hash."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]


class VersionedRecord(Settings):
    """A stored record. A release reads every format up to its own."""

    max_format: ClassVar[int] = 0  # the newest format, if that is not the default of `format`

    format: int = 1

    @classmethod
    def from_json(cls, content: bytes | str, source: object) -> Self:
        try:
            fields = json.loads(content)
            if fields["format"] > max(cls.max_format, cls.model_fields["format"].default):
                raise TextsrError(f"{source} has format {fields['format']}; upgrade textsr to use it.")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise TextsrError(f"{source} is damaged.") from error
