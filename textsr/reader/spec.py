"""A reader's specification, and its file: a zip of the specification as JSON and of each artifact under its key."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt

from textsr.decoding.confidence import POSTERIOR_COEFFICIENTS, WORD_COEFFICIENTS, Coefficients
from textsr.enhancement.metadata import EnhancerMetadata, read_metadata
from textsr.enhancement.routing import NetworkChoice, ScaleChoice
from textsr.errors import TextsrError
from textsr.imaging.transforms import Kernel
from textsr.ocr.registry import DEFAULT_ENGINE, get_engine_spec, is_registered_engine
from textsr.ocr.settings import OcrSettings
from textsr.settings import Settings, VersionedRecord

_SPEC_FILE = "reader.json"
_MAX_UNPACKED_BYTES = 2 << 30


class ResizeSpec(Settings):
    """A preprocessor that interpolates. With the default values, it leaves the image unchanged."""

    kernel: Kernel = "bicubic"
    scale: int = Field(default=1, ge=1, le=8)
    margin: int = Field(default=0, ge=0, le=200)
    normalizes_polarity: bool = Field(default=False, alias="flip")  # makes the text dark on light
    # A further horizontal scale. A recognizer then splits a line into other frames, and makes other errors.
    stretch: float = Field(default=1.0, ge=0.25, le=4, exclude_if=lambda value: value == 1)

    def __str__(self) -> str:
        steps = [f"{self.kernel} {self.scale}x" if self.scale > 1 else "untouched"]
        if self.margin:
            steps.append(f"margin {self.margin}")
        if self.normalizes_polarity:
            steps.append("dark on light")
        return ", ".join(steps)


class EnhancerSpec(Settings):
    """A preprocessor that runs an enhancer, with overrides for its routing."""

    enhancer_key: str = Field(alias="enhancer")
    network: NetworkChoice = "auto"
    scale: ScaleChoice = "auto"


PreprocessorSpec = EnhancerSpec | ResizeSpec


class Branch(Settings):
    """One preprocessor and one engine."""

    preprocessor: PreprocessorSpec = Field(default=ResizeSpec(), alias="view")
    engine: str = DEFAULT_ENGINE
    fine_tuned_keys: dict[str, str] = Field(default={}, alias="tuned")  # artifact keys, by `EngineSpec.get_weights_key`
    weight: PositiveFloat = 1.0  # relative to the other branches, when their outputs are fused
    # Whether this secondary branch reads alone a page that it finds to be in blackletter, Cyrillic or Greek.
    reads_other_scripts: bool = Field(default=False, exclude_if=lambda value: not value)

    @property
    def enhancer_key(self) -> str | None:
        return self.preprocessor.enhancer_key if isinstance(self.preprocessor, EnhancerSpec) else None

    @property
    def is_stretched(self) -> bool:
        return isinstance(self.preprocessor, ResizeSpec) and self.preprocessor.stretch != 1

    @property
    def artifact_keys(self) -> list[str]:
        return list(filter(None, [self.enhancer_key, *self.fine_tuned_keys.values()]))


class DecoderSpec(Settings):
    """How CTC posteriors become text: by beam search, with a word prior, over every branch that has posteriors."""

    prior_weight: float = Field(default=1.0, ge=0, le=10)  # 0 turns the prior off
    words_key: str | None = None  # of an artifact that lists further words, one to a line


class ReaderSpec(VersionedRecord):
    """The primary branch finds and reads every line. The secondary branches read those of low confidence again."""

    max_format: ClassVar[int] = 2  # a reader has format 2 if it has a `decoder` or `confidence_coefficients`

    branches: tuple[Branch, ...] = Field(min_length=1, max_length=16, alias="voices")
    lang: str = "eng"
    whitelist: str | None = None
    page_mode: int = 3
    # The secondary branches read a line if the confidence of one of its words is below this.
    fallback_threshold: float = Field(default=0.8, ge=0, le=1, alias="doubt")
    line_height: PositiveInt | None = None  # an image of up to this many pixels in height is read as one line
    # Whether the lines that the text detector finds and the primary engine has dropped are read one by one.
    recovers_missed_lines: bool = Field(default=False, alias="checks_lines")
    # None decodes greedily, and is omitted from the JSON, so that a reader of format 1 keeps its key.
    decoder: DecoderSpec | None = Field(default=None, exclude_if=lambda decoder: decoder is None)
    # Of the logistic model of word confidence, by feature name. None selects the default for the primary engine.
    confidence_coefficients: dict[str, float] | None = Field(default=None, exclude_if=lambda values: values is None)
    scores: dict[str, float] = {}
    dataset_fingerprint: str | None = Field(default=None, alias="dataset")  # of the dataset that it was selected on

    @property
    def primary_branch(self) -> Branch:
        return self.branches[0]

    @property
    def engines(self) -> set[str]:
        return {branch.engine for branch in self.branches}

    @property
    def branch_weights(self) -> dict[int, float]:
        return dict(enumerate(branch.weight for branch in self.branches))

    @property
    def artifact_keys(self) -> list[str]:
        keys = [key for branch in self.branches for key in branch.artifact_keys]
        return [*keys, self.decoder.words_key] if self.decoder and self.decoder.words_key else keys

    @property
    def is_single_enhancer_branch(self) -> bool:
        """Whether `enhance` with its enhancer writes exactly the image that its only engine reads."""
        branch, *secondary_branches = self.branches
        if secondary_branches or not branch.enhancer_key:
            return False
        return branch.preprocessor == EnhancerSpec(enhancer_key=branch.enhancer_key)

    @property
    def is_enhancer_only(self) -> bool:
        """Whether it is one enhancer before a pretrained engine."""
        return self.is_single_enhancer_branch and not self.primary_branch.fine_tuned_keys

    def edit_primary_branch(self, **changes: Any) -> Self:
        return self.edited(branches=(self.primary_branch.edited(**changes), *self.branches[1:]))

    def replace_decoder(self, decoder: DecoderSpec | None) -> Self:
        return self.edited(decoder=decoder, format=2 if decoder or self.confidence_coefficients else 1)

    def remove_unused_decoder(self) -> Self:
        """Return the spec without its decoder if no engine gives posteriors. It then reads the same text."""
        has_posteriors = any(not is_registered_engine(it) or get_engine_spec(it).has_posteriors for it in self.engines)
        return self if has_posteriors or not self.decoder else self.replace_decoder(None)

    def get_confidence_coefficients(self) -> Coefficients | None:
        """Return the model of word confidence, or None to keep the confidences of an engine that is not textsr's."""
        engine = self.primary_branch.engine
        if self.confidence_coefficients or not is_registered_engine(engine.partition(":")[0]):
            return self.confidence_coefficients
        return POSTERIOR_COEFFICIENTS if get_engine_spec(engine).has_posteriors else WORD_COEFFICIENTS

    def remove_confidence_coefficients(self) -> Self:
        return self.edited(confidence_coefficients=None).replace_decoder(self.decoder)

    def get_ocr_settings(self, engine: str, timeout_seconds: float | None = None) -> OcrSettings:
        return OcrSettings(
            engine=engine, lang=self.lang, whitelist=self.whitelist, page_mode=self.page_mode, timeout=timeout_seconds
        )


def hash_content(content: bytes) -> str:
    """Return the key of `content`: the first 16 hexadecimal digits of its SHA-256."""
    return hashlib.sha256(content).hexdigest()[:16]


@dataclass(frozen=True)
class ReaderBundle:
    """A reader's spec, with the networks, language files and word lists that it names."""

    spec: ReaderSpec
    artifacts: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # by `hash_content`

    @classmethod
    def from_engine(
        cls,
        engine: str = DEFAULT_ENGINE,
        enhancer_bytes: bytes | None = None,
        fine_tuned_weights: Mapping[str, bytes] | None = None,
    ) -> Self:
        """Return a reader of one branch: `engine` with `fine_tuned_weights`, after the enhancer if one is given."""
        weights = fine_tuned_weights or {}
        branch = Branch(engine=engine, fine_tuned_keys={name: hash_content(data) for name, data in weights.items()})
        artifacts = {key: weights[name] for name, key in branch.fine_tuned_keys.items()}
        if enhancer_bytes:
            enhancer_key = hash_content(enhancer_bytes)
            artifacts[enhancer_key] = enhancer_bytes
            branch = branch.edited(preprocessor=EnhancerSpec(enhancer_key=enhancer_key))
        return cls(ReaderSpec(branches=(branch,)), artifacts)

    @cached_property
    def key(self) -> str:
        """A hash of everything that affects the text."""
        spec = self.spec.remove_confidence_coefficients().remove_unused_decoder()
        return hash_content(spec.model_dump_json(exclude={"scores", "dataset_fingerprint"}).encode())

    @property
    def enhancer_bytes(self) -> bytes | None:
        """The ONNX file of the first branch that has an enhancer."""
        return next(iter(self._list_enhancers()), None)

    @property
    def enhancer_cost(self) -> int:
        """The enhancers' multiply-adds per input pixel, if every branch read every line."""
        return sum(read_metadata(model_bytes).cost for model_bytes in self._list_enhancers())

    @property
    def cost(self) -> int:
        """`enhancer_cost` plus the cost of the built-in engines."""
        engines = [branch.engine for branch in self.spec.branches if is_registered_engine(branch.engine)]
        return self.enhancer_cost + sum(get_engine_spec(engine).cost for engine in engines)

    @property
    def custom_words(self) -> list[str]:
        """The words that the prior knows beyond those of the reader's languages."""
        words_key = self.spec.decoder and self.spec.decoder.words_key
        return self.artifacts[words_key].decode(errors="replace").split() if words_key else []

    def _list_enhancers(self) -> list[bytes]:
        return [self.artifacts[branch.enhancer_key] for branch in self.spec.branches if branch.enhancer_key]

    def edit_spec(self, **changes: Any) -> Self:
        return type(self)(self.spec.edited(**changes), self.artifacts)

    def edit_primary_branch(self, **changes: Any) -> Self:
        return type(self)(self.spec.edit_primary_branch(**changes), self.artifacts)

    def enable_decoder(self, words: Iterable[str] = (), prior_weight: float = 1.0) -> Self:
        """Return the reader with a decoder whose prior has `prior_weight`, and knows `words` beside `custom_words`."""
        word_list = "\n".join(sorted({*self.custom_words, *words})).encode()
        artifacts = {hash_content(word_list): word_list} if word_list else {}
        decoder = DecoderSpec(prior_weight=prior_weight, words_key=next(iter(artifacts), None))
        return type(self)(self.spec.replace_decoder(decoder), {**self.artifacts, **artifacts})

    def replace_branches(self, other: "ReaderBundle") -> Self:
        """Return the reader with the branches of `other`, and with its decoder if this has none."""
        spec = self.spec.edited(branches=other.spec.branches)
        return self._combine_artifacts(spec.replace_decoder(self.spec.decoder or other.spec.decoder), other)

    def add_branch(self, other: "ReaderBundle", weight: float) -> Self:
        """Return the reader with the primary branch of `other` as a further secondary branch."""
        branches = (*self.spec.branches, other.spec.primary_branch.edited(weight=weight))
        return self._combine_artifacts(self.spec.edited(branches=branches), other)

    def _combine_artifacts(self, spec: ReaderSpec, other: "ReaderBundle") -> Self:
        artifacts = {**self.artifacts, **other.artifacts}
        return type(self)(spec, {key: artifacts[key] for key in spec.artifact_keys})

    def to_bytes(self) -> bytes:
        """Return the content of a `.textsr` file. Its entries have no date, so equal readers give equal files."""
        members = {_SPEC_FILE: self.spec.model_dump_json(indent=1).encode()}
        members |= {key: self.artifacts[key] for key in self.spec.artifact_keys}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, file_bytes: bytes, source: str) -> Self:
        """Parse a `.textsr` file, or an enhancer's ONNX file, which is placed before the engine of its metadata.

        Raises:
            TextsrError: The file, which messages call `source`, is damaged, too large or of a newer format.
        """
        if not file_bytes.startswith(b"PK"):
            return cls._from_enhancer(file_bytes, read_metadata(file_bytes, source), source)
        try:
            with zipfile.ZipFile(io.BytesIO(file_bytes)) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    raise TextsrError(f"{source} is past the limit of {_MAX_UNPACKED_BYTES >> 30} GB for a reader.")
                spec = ReaderSpec.from_json(archive.read(_SPEC_FILE), source)
                artifacts = {key: archive.read(key) for key in spec.artifact_keys}
            if any(hash_content(artifact) != key for key, artifact in artifacts.items()):
                raise ValueError("An artifact does not match its key.")
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OSError) as error:
            raise TextsrError(f"{source} is damaged, or is not a textsr reader.") from error
        return cls(spec, artifacts)

    @classmethod
    def _from_enhancer(cls, enhancer_bytes: bytes, metadata: EnhancerMetadata, source: str) -> Self:
        options = {
            name: metadata.engine[name] for name in ("lang", "whitelist", "page_mode") if name in metadata.engine
        }
        # An enhancer that was selected for the Tesseract program, or for a user's engine, gets the default engine.
        engine = str(metadata.engine.get("engine"))
        if not is_registered_engine(engine) or get_engine_spec(engine).needs_enhancer:
            engine = DEFAULT_ENGINE
        try:
            bundle = cls.from_engine(engine, enhancer_bytes)
            return bundle.edit_spec(**options, dataset_fingerprint=metadata.dataset_fingerprint)
        except ValueError as error:
            raise TextsrError(f"{source} is damaged: its metadata cannot be read.") from error
