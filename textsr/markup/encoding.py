"""Reading text files whose character encoding is unknown."""

import re
from pathlib import Path

from bs4.dammit import EncodingDetector, UnicodeDammit

from textsr.errors import TextsrError

_FALLBACK_ENCODINGS = ("utf-8", "windows-1252")
_NON_ASCII_RUN = re.compile(rb"[\xa1-\xff]{4,}")
# Bytes that Windows-1252 leaves undefined, a symbol inside a word, or a text whose letters are all accented.
_NON_WESTERN_BYTES = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[A-Za-z\xe0-\xff][\xa3\xa5\xb1\xb3\xb6\xb9\xbc\xbe\xbf][a-z\xe0-\xff]"
    rb"|\A[^A-Za-z\xc0-\xff]*[\xc0-\xff]{2}[^A-Za-z]*\Z"
)


def find_declared_encoding(markup: bytes) -> str | None:
    """Return the encoding that the XML declaration or the HTML `meta` tag of `markup` names."""
    return EncodingDetector.find_declared_encoding(markup, is_html=True)


def decode_text(file_bytes: bytes, path: Path, declared_encoding: str | None = None) -> str:
    """Decode `file_bytes` by its byte-order mark, or else as `declared_encoding`, UTF-8 or Windows-1252, in that order.

    Raises:
        TextsrError: The text has a null character, or appears to be in another code page. The message names `path`.
    """
    encodings = [declared_encoding, *_FALLBACK_ENCODINGS] if declared_encoding else _FALLBACK_ENCODINGS
    decoded = UnicodeDammit(file_bytes, user_encodings=encodings)
    text = decoded.unicode_markup or ""
    if "\0" in text:
        raise TextsrError(f"{path} is not text, or is UTF-16 with no byte-order mark; save it as UTF-8.")
    if not (declared_encoding or str(decoded.original_encoding).startswith("utf")) and _is_non_western(file_bytes):
        raise TextsrError(f"{path} is neither UTF-8 nor Western European text in Windows-1252; save it as UTF-8.")
    return text


def _is_non_western(file_bytes: bytes) -> bool:
    has_non_latin_word = any(len(set(run)) > 2 for run in _NON_ASCII_RUN.findall(file_bytes))
    return has_non_latin_word or bool(_NON_WESTERN_BYTES.search(file_bytes))


def read_bytes(path: Path) -> bytes:
    """Return the contents of `path`, or raise `TextsrError` if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise TextsrError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """Return the contents of `path`, decoded by `decode_text`."""
    return decode_text(read_bytes(path), path)


def get_encoding_warning(path: Path) -> str | None:
    """Return a warning if `path` falls back to Windows-1252, which decodes other code pages to wrong letters."""
    file_bytes = read_bytes(path)
    if file_bytes.isascii() or find_declared_encoding(file_bytes):
        return None
    encoding = UnicodeDammit(file_bytes, user_encodings=_FALLBACK_ENCODINGS).original_encoding
    if str(encoding).startswith("utf"):
        return None
    return "it is not UTF-8, so it is read as Windows-1252; if that is wrong, save it as UTF-8"
