"""The settings of a search, which are the schema of a `--config` file, and their construction from options."""

import re
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, ValidationError

from textsr.data.settings import DataSettings
from textsr.errors import TextsrError
from textsr.fusion.weight_search import FusionSettings
from textsr.markup.encoding import read_text
from textsr.ocr.settings import OcrSettings
from textsr.studies.settings import SpaceSettings
from textsr.trials.settings import TrialSettings

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# The options whose path in the settings differs from their name.
_OPTION_PATHS = {
    "data": "source",
    "address": "cluster.address",
    **{name: f"ocr.normalisation.{name}" for name in ("ignore_case", "ignore_punctuation")},
    **{name: f"ocr.{name}" for name in ("engine", "lang", "metric")},
    **{name: f"data.{name}" for name in ("scale", "group_by", "images", "reduce", "dpi", "corrections")},
}


def _parse_duration(value: object) -> object:
    """Convert a string such as `"1h30m"` to seconds. Any other type of `value` is left for pydantic to validate."""
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])+|\d+(\.\d+)?", value):
        raise ValueError("write a duration such as 90s, 5m or 1h30m")
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in re.findall(r"([\d.]+)([smhd]?)", value))


class SearchSettings(TrialSettings):
    """All settings of a search. Each nested settings object is a table of the config file."""

    source: Path | None = None  # the data to import; by default the workspace's dataset, or else the built-in one
    out: Path = Path("workspace")  # the workspace directory
    # The wall time of a call, in seconds or as a string such as "1h30m". By default 5 minutes, unless `steps` is set.
    budget: Annotated[PositiveFloat | None, BeforeValidator(_parse_duration)] = None
    shipped: bool = True  # whether the bundled models are candidates
    # A tuned reader's file or workspace. It becomes a candidate, and trials start from its weights.
    start_from: str | None = None
    most_cost: PositiveInt | None = None  # the champion's maximum cost, in multiply-adds per input pixel
    data: DataSettings = DataSettings()
    ocr: OcrSettings = OcrSettings()
    space: SpaceSettings = SpaceSettings()
    fusion: FusionSettings = FusionSettings()


def build_search_settings(options: Mapping[str, Any]) -> SearchSettings:
    """Build settings from the `options` of a command or of `textsr.search`.

    `options["config"]` is the path of a TOML file, or a mapping with the same content. Every other option that is not
    None overrides it.

    Raises:
        TextsrError: The config cannot be read, or a setting is unknown or invalid.
    """
    overrides = {
        _OPTION_PATHS.get(name, name): value
        for name, value in options.items()
        if name != "config" and value is not None
    }
    settings = _validate_settings(_load_config(options.get("config") or {}))
    # A top-level override may replace a whole table, so those are applied before the overrides within a table.
    top_level_overrides = {path: value for path, value in overrides.items() if "." not in path}
    settings = _validate_settings(settings.model_dump(exclude_unset=True) | top_level_overrides)
    values = settings.model_dump(exclude_unset=True)
    for path in overrides.keys() - top_level_overrides.keys():
        *table_names, key = path.split(".")
        table = values
        for table_name in table_names:
            table = table.setdefault(table_name, {})
        table[key] = overrides[path]
    return _validate_settings(values)


def _load_config(config: object) -> Mapping[str, Any]:
    if isinstance(config, Mapping):
        return config
    if not isinstance(config, str | PathLike):
        raise TextsrError(f"config must be the path of a TOML file or a dict, not {type(config).__name__}.")
    try:
        return tomllib.loads(read_text(Path(config)))
    except tomllib.TOMLDecodeError as error:
        raise TextsrError(f"{config} is not valid TOML: {error}.") from error


def _validate_settings(values: Mapping[str, Any]) -> SearchSettings:
    try:
        return SearchSettings.model_validate(values)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise TextsrError(f"Bad setting. {'; '.join(problems)}.") from error
