"""Resolving letters of the same shape, which the recognizer cannot tell apart from their immediate context.

A word in mixed scripts looks right but matches no search. Most Cyrillic letters have one shape for both cases.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from textsr.ocr.ctc import DecodedCharacter, Probabilities, decode_greedily
from textsr.ocr.ctc_lines import ClassSet
from textsr.ocr.glyphs import LineProfile, Span

_SCRIPTS = ("LATIN", "GREEK", "CYRILLIC")
# Each group has one letter for each of `_SCRIPTS`, or a hyphen where a script has none.
_HOMOGLYPH_GROUPS = (
    "AΑА BΒВ EΕЕ HΗН IΙІ KΚК MΜМ NΝ- OΟО PΡР TΤТ XΧХ YΥ- ZΖ- C-С J-Ј S-Ѕ -ΓГ -ΠП -ΦФ "
    "oοо a-а c-с e-е i-і j-ј p-р x-х y-у óό- sς- ä-ӓ ö-ӧ"
)
_HOMOGLYPHS = {
    letter: {script: other for script, other in zip(_SCRIPTS, group, strict=True) if other != "-"}
    for group in _HOMOGLYPH_GROUPS.split()
    for letter in group
}
_WORD_PATTERN = re.compile(r"[^\W\d_]{3,}")  # a shorter one may be a formula or a unit, such as μs

_CYRILLIC_CAPITALS, _CYRILLIC_LOWERCASE = re.compile("[Ё-Я]{2,}"), re.compile("[а-џ]+")
_MIN_LOWERCASE_COUNT, _MIN_X_HEIGHT_PX = 6, 6  # for a reliable x-height
_MIN_CAPITAL_X_HEIGHTS = 1.15


def _get_script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def unify_script(word: str) -> str:
    """Return `word` in the most frequent of its scripts that can spell it with homoglyphs, or else unchanged."""
    for script, _ in Counter(map(_get_script, word)).most_common():
        unified = "".join(_HOMOGLYPHS.get(letter, {}).get(script, letter) for letter in word)
        if all(_get_script(letter) == script for letter in unified) and "ς" not in unified[:-1]:
            return unified
    return word


def unify_scripts(text: str) -> str:
    """Return `text` with `unify_script` applied to each word."""
    return _WORD_PATTERN.sub(lambda match: match[0] if match[0].isascii() else unify_script(match[0]), text)


def _replace_letters(
    probabilities: Probabilities, class_set: ClassSet, characters: Sequence[DecodedCharacter], letters: str
) -> None:
    """Move the posterior of each of `characters` to the corresponding one of `letters`, in place."""
    for character, letter in zip(characters, letters, strict=True):
        if letter != character.text:
            frames = probabilities[character.frame : character.end_frame]
            frames[:, class_set.classes[letter]] += frames[:, class_set.classes[character.text]]
            frames[:, class_set.classes[character.text]] = 0


def resolve_homoglyphs(probabilities: Probabilities, class_set: ClassSet) -> None:
    """In each word of mixed scripts, move the posterior of a foreign letter to its homoglyph, in place."""
    decoded = decode_greedily(probabilities, class_set.characters)
    for match in _WORD_PATTERN.finditer("".join(character.text for character in decoded)):
        if not match[0].isascii() and class_set.classes.keys() >= set(letters := unify_script(match[0])):
            _replace_letters(probabilities, class_set, decoded[match.start() : match.end()], letters)


def resolve_cyrillic_case(probabilities: Probabilities, class_set: ClassSet, profile: LineProfile) -> None:
    """Lowercase each run of Cyrillic capitals that is no taller than the line's lowercase letters, in place."""
    decoded = decode_greedily(probabilities, class_set.characters)
    text = "".join(character.text for character in decoded)
    capital_runs = [match.span() for match in _CYRILLIC_CAPITALS.finditer(text)]
    lowercase_runs = [match.span() for match in _CYRILLIC_LOWERCASE.finditer(text)]
    if not capital_runs or sum(end - start for start, end in lowercase_runs) < _MIN_LOWERCASE_COUNT:
        return
    frame_width_px = profile.width / len(probabilities)

    def measure_height(runs: Sequence[tuple[int, int]]) -> float:
        frames = [(decoded[start].frame - 1, decoded[end - 1].end_frame + 1) for start, end in runs]
        return profile.measure_stem_height(
            [Span(*(max(0, round(it * frame_width_px)) for it in pair)) for pair in frames]
        )

    x_height = measure_height(lowercase_runs)
    for start, end in capital_runs if x_height >= _MIN_X_HEIGHT_PX else ():
        if measure_height([(start, end)]) < _MIN_CAPITAL_X_HEIGHTS * x_height:
            _replace_letters(probabilities, class_set, decoded[start:end], text[start:end].lower())
