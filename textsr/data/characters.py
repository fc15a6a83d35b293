"""The characters of labels: normalizing, mapping and listing them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping


def normalize_label(text: str | None, character_map: Mapping[str, str] | None = None) -> str | None:
    """Return `text` in NFC, with Unix line breaks and no non-breaking spaces, or None if it is blank.

    Each key of `character_map` is replaced by its value, in one pass and the longest key first.
    """
    text = unicodedata.normalize("NFC", text or "")
    if character_map:
        replacements = {unicodedata.normalize("NFC", key): value for key, value in character_map.items()}
        pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
        text = unicodedata.normalize("NFC", re.sub(pattern, lambda match: replacements[match[0]], text))
    return "\n".join(text.replace("\xa0", " ").splitlines()) if text.strip() else None


def count_characters(labels: Iterable[str]) -> Counter[str]:
    """Return how often each character other than white space occurs in `labels`."""
    return Counter(character for label in labels for character in "".join(label.split()))


def is_unprintable(character: str) -> bool:
    """Return whether `character` has no standard glyph: it is private-use, unassigned, a control or U+FFFD."""
    return unicodedata.category(character) in ("Co", "Cn", "Cc", "Cs") or character == "\ufffd"


def format_code_point(character: str) -> str:
    """Return the code point of `character` in the form U+017F."""
    return f"U+{ord(character):04X}"


def format_character(character: str) -> str:
    """Return `character` if it is legible by itself, and otherwise its code point."""
    return format_code_point(character) if unicodedata.category(character)[0] in "CMZ" else character


def format_inventory(counts: Counter[str]) -> str:
    """Return a row for each character of `counts`, most frequent first, with its code point, count and name."""
    rows = []
    for character, count in counts.most_common():
        name = unicodedata.name(character, "PRIVATE USE" if unicodedata.category(character) == "Co" else "")
        glyph = " " if unicodedata.category(character).startswith("C") else character
        rows.append(f"{format_code_point(character):8}{count:>9}  {glyph}  {name}\n")
    return "".join(rows)
