"""Parsing and editing of the LSTM recognizer in a Tesseract `.traineddata` file."""

import io
import struct
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from textsr.errors import TextsrError
from textsr.utils.quantization import quantize_per_channel

# Indices into the file's offset table
_LEGACY_UNICHARSET_INDEX, NETWORK_INDEX, UNICHARSET_INDEX, RECODER_INDEX = 1, 17, 21, 22
_LAYER_LEARNING_RATES_FLAG = 64  # the layer stores a learning rate per child
_CONTAINER_KINDS = {"Series", "Parallel", "Replicated", "ParBidiLSTM", "RTLReversed", "TTBReversed", "XYTranspose"}
_DENSE_KINDS = {"Tanh", "Relu", "Logistic", "Linear", "Softmax"}

_INT8_FLAG = 1  # in a matrix's mode byte
_NEW_CLASS_PENALTY_NATS = 4.0  # subtracted from the mean bias to initialize a new character's class
_ICU_DIRECTIONS = {"L": 0, "R": 1, "EN": 2, "AN": 5, "AL": 13}  # values of UCharDirection
_ICU_OTHER_NEUTRAL = 10


@dataclass
class Layer:
    """A node in the tree of layers that forms the network."""

    kind: str
    sizes: tuple[int, ...] = ()
    matrices: list[NDArray[np.float32]] = field(default_factory=list)  # the last column is the bias
    children: list["Layer"] = field(default_factory=list)
    # Byte offsets within the network component: of the layer's output count, and of each matrix's start and end.
    output_count_offset: int = 0
    spans: list[tuple[int, int]] = field(default_factory=list)

    def iter_layers(self) -> Iterator["Layer"]:
        """Yield this layer and its descendants, in the file's order."""
        yield self
        for child in self.children:
            yield from child.iter_layers()


@dataclass
class LstmModel:
    """The network of an LSTM recognizer, and the meaning of its classes."""

    network: Layer
    blank: int  # CTC's blank class
    codes: dict[str, list[int]]  # the classes that encode each character


class _BinaryReader(io.BytesIO):
    """A reader of Tesseract's little-endian serialization format."""

    def read_struct(self, struct_format: str) -> tuple[int, ...]:
        return struct.unpack(f"<{struct_format}", self.read(struct.calcsize(f"<{struct_format}")))

    def read_count(self) -> int:
        (count,) = self.read_struct("i")
        if not 0 <= count <= len(self.getbuffer()):
            raise ValueError(f"an invalid element count ({count})")
        return count

    def read_string(self) -> str:
        return self.read(self.read_count()).decode()

    def read_array(self, dtype: str, length: int) -> NDArray[np.float32]:
        return np.frombuffer(self.read(length * np.dtype(dtype).itemsize), dtype).astype(np.float32)

    def read_matrix(self) -> NDArray[np.float32]:
        """Read a weight matrix, and dequantize it if it is int8. Its array starts with one unused element."""
        mode, row_count, column_count = self.read_struct("Bii")
        is_quantized = mode & _INT8_FLAG
        values = self.read_array("i1" if is_quantized else "<f8", row_count * column_count + 1)
        matrix = values[1:].reshape(row_count, column_count)
        return matrix * self.read_array("<f8", self.read_count())[:, None] if is_quantized else matrix

    def read_matrices(self, layer: Layer, matrix_count: int) -> None:
        for _ in range(matrix_count):
            start = self.tell()
            layer.matrices.append(self.read_matrix())
            layer.spans.append((start, self.tell()))

    def read_layer(self) -> Layer:
        self.read_struct("b")
        layer = Layer(self.read_string())
        _, _, flags, _ = self.read_struct("bbii")
        layer.output_count_offset = self.tell()
        self.read_struct("ii")  # the numbers of outputs and weights
        self.read_string()  # the layer's name
        if layer.kind in _CONTAINER_KINDS:
            layer.children = [self.read_layer() for _ in range(self.read_count())]
            if flags & _LAYER_LEARNING_RATES_FLAG:
                self.read_array("<f4", self.read_count())
        elif layer.kind == "Input":
            layer.sizes = self.read_struct("5i")
        elif layer.kind in ("Convolve", "Maxpool"):
            layer.sizes = self.read_struct("2i")
        elif layer.kind in ("LSTM", "SummLSTM"):
            self.read_count()
            self.read_matrices(layer, 4)  # one for each gate
        elif layer.kind in _DENSE_KINDS:
            self.read_matrices(layer, 1)
        else:
            raise ValueError(f"a layer of type {layer.kind!r}")
        return layer

    def read_recoder_entry(self) -> list[int]:
        """Read the sequence of classes that encodes one character."""
        _, length = self.read_struct("bi")
        return list(self.read_struct(f"{length}i"))


def _read_offsets(language_file: bytes) -> tuple[int, ...]:
    """Return the offset of each component of `language_file`, which is negative for an absent one."""
    reader = _BinaryReader(language_file)
    return reader.read_struct(f"{reader.read_count()}q")


def _read_unicharset(language_file: bytes, offset: int) -> list[str]:
    """Return the entries of the unicharset at `offset`. The first is a placeholder for the space."""
    stream = io.BytesIO(language_file[offset:])
    _, *entries = (stream.readline().decode().split(" ")[0] for _ in range(int(stream.readline())))
    return [" ", *entries]


def read_alphabet(language_file: bytes) -> list[str]:
    """Return what the legacy and LSTM recognizers in `language_file` can output. An entry may be several characters."""
    offsets = dict(enumerate(_read_offsets(language_file)))
    indices = [index for index in (_LEGACY_UNICHARSET_INDEX, UNICHARSET_INDEX) if offsets.get(index, -1) >= 0]
    return [entry for index in indices for entry in _read_unicharset(language_file, offsets[index])]


def split_components(language_file: bytes) -> list[bytes | None]:
    """Return the components of `language_file` in the order of its offset table, with None for an absent one."""
    offsets, file_size = _read_offsets(language_file), len(language_file)
    boundaries = sorted({*offsets, file_size})
    return [
        language_file[start : boundaries[boundaries.index(start) + 1]] if 0 <= start < file_size else None
        for start in offsets
    ]


def parse_lstm_model(language_file: bytes) -> LstmModel:
    """Parse the LSTM recognizer in `language_file`. Raise `TextsrError` if it is absent, damaged or unsupported."""
    try:
        offsets = _read_offsets(language_file)
        if (
            len(offsets) <= RECODER_INDEX
            or min(offsets[index] for index in (NETWORK_INDEX, UNICHARSET_INDEX, RECODER_INDEX)) < 0
        ):
            raise ValueError("no LSTM recognizer, as in Tesseract 3's files")
        reader = _BinaryReader(language_file[offsets[NETWORK_INDEX] :])
        network = reader.read_layer()
        reader.read_string()  # the network's specification
        blank_index = reader.read_struct("4i")[3]
        characters = _read_unicharset(language_file, offsets[UNICHARSET_INDEX])
        recoder = _BinaryReader(language_file[offsets[RECODER_INDEX] :])
        codes = [recoder.read_recoder_entry() for _ in range(recoder.read_count())]
        return LstmModel(network, blank_index, dict(zip(characters, codes, strict=True)))
    except (ValueError, struct.error, MemoryError, OverflowError, RecursionError) as error:
        raise TextsrError(f"This language file cannot be trained or used as a loss: it has {error}.") from error


def replace_weight_matrices(language_file: bytes, matrices: Sequence[NDArray[np.float32]]) -> bytes:
    """Return a copy of `language_file` with the weights `matrices`.

    `matrices` are in the file's order. The last one, the classifier, may have more rows than the original.
    """
    root_layer, components = parse_lstm_model(language_file).network, split_components(language_file)
    network = bytearray(components[NETWORK_INDEX] or b"")
    for layer in (root_layer, root_layer.children[-1]):
        struct.pack_into("<i", network, layer.output_count_offset, len(matrices[-1]))
    spans = [span for layer in root_layer.iter_layers() for span in layer.spans]
    for (start, end), matrix in reversed(list(zip(spans, matrices, strict=True))):
        network[start:end] = _serialize_matrix(network[start], matrix)
    components[NETWORK_INDEX] = bytes(network)
    return _join_components(components)


def add_characters(language_file: bytes, characters: Iterable[str]) -> bytes:
    """Return a copy of `language_file` with a new class for each printable one of `characters` that it lacks."""
    model = parse_lstm_model(language_file)
    known_characters = set("".join(model.codes))
    new_characters = sorted(character for character in set(characters) - known_characters if character.isprintable())
    if not new_characters:
        return language_file
    *matrices, classifier = (matrix for layer in model.network.iter_layers() for matrix in layer.matrices)
    new_row = classifier.mean(0)
    new_row[-1] -= _NEW_CLASS_PENALTY_NATS
    extended_classifier = np.vstack([classifier, *[new_row] * len(new_characters)])
    components = split_components(replace_weight_matrices(language_file, [*matrices, extended_classifier]))

    header, _, old_entries = (components[UNICHARSET_INDEX] or b"").partition(b"\n")
    old_count = int(header)
    new_count = old_count + len(new_characters)
    new_entries = "".join(
        _format_unichar(character, unichar_id) for unichar_id, character in enumerate(new_characters, old_count)
    )
    components[UNICHARSET_INDEX] = b"%d\n" % new_count + old_entries + new_entries.encode()
    new_codes = b"".join(struct.pack("<bii", 1, 1, code) for code in range(len(classifier), len(extended_classifier)))
    components[RECODER_INDEX] = struct.pack("<i", new_count) + (components[RECODER_INDEX] or b"")[4:] + new_codes
    return _join_components(components)


def _join_components(components: Sequence[bytes | None]) -> bytes:
    """Serialize `components` after their offset table, in which -1 marks an absent component."""
    offsets, next_offset = [], 4 + 8 * len(components)
    for component in components:
        offsets.append(-1 if component is None else next_offset)
        next_offset += len(component or b"")
    header = struct.pack(f"<i{len(components)}q", len(components), *offsets)
    return header + b"".join(component or b"" for component in components)


def _serialize_matrix(mode: int, matrix: NDArray[np.float32]) -> bytes:
    """Serialize `matrix` as int8 or float64, according to `mode`. Either array starts with one unused element."""
    header = struct.pack("<Bii", mode, *matrix.shape)
    weights = matrix.astype("<f8")
    if not mode & _INT8_FLAG:
        return header + bytes(8) + weights.tobytes()
    quantized, scales = quantize_per_channel(weights, channel_axis=0)
    return b"".join([header, bytes(1), quantized.tobytes(), struct.pack("<i", len(scales)), scales.tobytes()])


def _format_unichar(character: str, unichar_id: int) -> str:
    """Return the unicharset line of `character`.

    Its fields are the property bits, glyph metrics (unused), script, other case, direction, mirror and normalized form.
    """
    is_punctuation = unicodedata.category(character).startswith("P")
    flags = character.isalpha(), character.islower(), character.isupper(), character.isdigit(), is_punctuation
    properties = sum(flag << bit for bit, flag in enumerate(flags))
    direction = _ICU_DIRECTIONS.get(unicodedata.bidirectional(character), _ICU_OTHER_NEUTRAL)
    glyph_metrics = "0,255,0,255,0,0,0,0,0,0"
    return f"{character} {properties:x} {glyph_metrics} Common {unichar_id} {direction} {unichar_id} {character}\n"
