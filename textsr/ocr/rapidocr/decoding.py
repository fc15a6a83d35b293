"""Decoding a line's posteriors so that no printed character is lost.

Each correction edits the posteriors rather than the text, so that the vote scores hypotheses against the same evidence.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from textsr.ocr.ctc import BLANK_INDEX, Probabilities, decode_greedily
from textsr.ocr.ctc_lines import locate_characters
from textsr.ocr.glyphs import LineProfile, Span
from textsr.ocr.rapidocr import charsets
from textsr.ocr.rapidocr.model_io import FOREIGN_LETTER_PENALTY_NATS

LOW_QUOTE = "„"  # the pretrained recognizer has no class for it
_CLOSING_QUOTES = {
    **dict.fromkeys(("ces", "deu", "est", "isl", "lit", "slk", "slv"), "“"),
    **dict.fromkeys(("hrv", "hun", "nld", "pol", "ron"), "”"),
}  # of the languages that open a quotation with LOW_QUOTE
# Glyphs that the recognizer reads as two characters, in every language and in some.
_SPLIT_GLYPHS = {"%o": "‰"}
_SPLIT_LETTERS = {"ces": {"d'": "ď", "t'": "ť"}, "slk": {"d'": "ď", "t'": "ť", "l'": "ľ", "L'": "Ľ"}}
_SPLIT_LETTER_BONUS_NATS = 5.0  # for those letters over their base letters, which the recognizer strongly prefers
_SUPERSCRIPTS = dict(zip("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹", strict=True))
# Vertical Japanese sets these off-center, where the recognizer tends to skip them.
_SMALL_CJK_CHARACTERS = "、。ぁぃぅぇぉっゃゅょァィゥェォッャュョ"

_MIN_FOREIGN_LETTER_POSTERIOR = 0.95  # summed over those letters in one frame, to show that a line has foreign words
_MIN_RECOVERY_POSTERIOR = 1e-3  # of a symbol at an unread mark
_MIN_RECOVERY_FRACTION = 0.5  # of the mark's posterior on all visible characters
_RECOVERED_POSTERIOR = 0.6  # given to a character that was decoded only because the image shows a mark


class LineDecoder:
    """A greedy CTC decoder with corrections for what the recognizer skips or splits."""

    def __init__(self, labels: Sequence[str], lang: str, *, is_pretrained: bool, whitelist: str | None) -> None:
        """`labels` has the character of each of the recognizer's classes, and may repeat one.

        The conventions of `lang` apply only if `is_pretrained`: a fine-tuned recognizer follows those of its labels.
        """
        languages = lang.split("+")
        has_conventions = is_pretrained and not whitelist
        closing_quotes = [_CLOSING_QUOTES[name] for name in languages if name in _CLOSING_QUOTES]
        self._closing_quote = closing_quotes[0] if closing_quotes and has_conventions else None
        self.characters = [*labels, LOW_QUOTE] if self._closing_quote else list(labels)
        self.classes = {character: index for index, character in reversed(list(enumerate(self.characters)))}
        self._duplicates = [
            (index, self.classes[label]) for index, label in enumerate(labels) if self.classes[label] != index
        ]
        self._split_glyphs = dict(_SPLIT_GLYPHS) if has_conventions else {}
        if has_conventions and all(name in _SPLIT_LETTERS for name in languages):
            for name in languages:
                self._split_glyphs |= _SPLIT_LETTERS[name]

        native_characters = set(whitelist or charsets.get_native_characters(lang))
        foreign_letters = (charsets.LATIN_LETTERS & self.classes.keys()) - native_characters
        symbols = (charsets.SYMBOLS & self.classes.keys()) - native_characters
        self.supplementary_characters = frozenset(foreign_letters | symbols)
        is_penalized = has_conventions and charsets.get_alphabet(lang) is not None
        self._penalized_indices = sorted(self.classes[letter] for letter in foreign_letters if is_penalized)
        self._superscripts = _SUPERSCRIPTS if has_conventions else {}
        self._recoverable_characters = {*symbols, *_SMALL_CJK_CHARACTERS}

    def correct_posteriors(self, probabilities: Probabilities, profile: LineProfile) -> Probabilities:
        """Return the recognizer's `probabilities` for the line with `profile`, as posteriors over `characters`."""
        probabilities = np.pad(probabilities, ((0, 0), (0, len(self.characters) - probabilities.shape[1])))
        for duplicate_index, index in self._duplicates:
            probabilities[:, index] += probabilities[:, duplicate_index]
            probabilities[:, duplicate_index] = 0
        self._lift_foreign_letter_penalty(probabilities)
        self._join_split_glyphs(probabilities)
        self._favor_split_letters(probabilities)
        if self._closing_quote:
            self._restore_quotes(probabilities, profile, self._closing_quote)
        self._raise_superscripts(probabilities, profile)
        self._recover_unread_marks(probabilities, profile)
        return probabilities

    def _lift_foreign_letter_penalty(self, probabilities: Probabilities) -> None:
        """Remove the penalty from a line in which some foreign letter is certain despite it."""
        if probabilities[:, self._penalized_indices].sum(1).max() >= _MIN_FOREIGN_LETTER_POSTERIOR:
            probabilities[:, self._penalized_indices] *= math.exp(FOREIGN_LETTER_PENALTY_NATS)
            probabilities /= probabilities.sum(1, keepdims=True)

    def _join_split_glyphs(self, probabilities: Probabilities) -> None:
        decoded = decode_greedily(probabilities, self.characters)
        text = "".join(character.text for character in decoded).replace("’", "'")
        for pair, glyph in self._split_glyphs.items():
            # Only a letter continues into a word: "5%off" has no per mille sign.
            for match in re.finditer(pair if glyph.isalpha() else rf"{pair}(?!\w)", text):
                first, second = decoded[match.start() : match.end()]
                confidence = min(first.confidence, second.confidence)
                self._assign_frames(probabilities, first.frame, second.end_frame, glyph, confidence)

    def _favor_split_letters(self, probabilities: Probabilities) -> None:
        """Shift posterior from a base letter such as t to the language's ť, keeping their sum."""
        for pair, glyph in self._split_glyphs.items():
            if glyph.isalpha():
                indices = [self.classes[pair[0]], self.classes[glyph]]
                weighted = probabilities[:, indices] * [1, math.exp(_SPLIT_LETTER_BONUS_NATS)] + np.finfo(float).tiny
                total = probabilities[:, indices].sum(1, keepdims=True)
                probabilities[:, indices] = total * weighted / weighted.sum(1, keepdims=True)

    def _restore_quotes(self, probabilities: Probabilities, profile: LineProfile, closing_quote: str) -> None:
        """Decode each low quotation mark that begins a word, and the next double quote as `closing_quote`."""
        decoded = decode_greedily(probabilities, self.characters)
        for span in profile.find_low_quotes():
            frames = _get_frames(span, profile, len(probabilities))
            before = "".join(character.text for character in decoded if character.frame < frames.start)
            remainder = [character for character in decoded if character.frame >= frames.start]
            inside = "".join(character.text for character in remainder if character.frame < frames.stop)
            after = remainder[len(inside) :]
            begins_word = not before or not (before + inside).rstrip(',."“”')[-1:].strip(" ([")
            if not (begins_word and not inside.strip(' ,."“”') and after and after[0].text.isalnum()):
                continue
            start = max([frames.start, *(it.frame + 1 for it in remainder[: len(inside)] if it.text == " ")])
            if start < frames.stop:
                self._assign_frames(probabilities, start, frames.stop, LOW_QUOTE)
                if closing := next((character for character in after if character.text in '"“”'), None):
                    self._assign_frames(
                        probabilities, closing.frame, closing.end_frame, closing_quote, closing.confidence
                    )

    def _raise_superscripts(self, probabilities: Probabilities, profile: LineProfile) -> None:
        """Decode a digit as its superscript where that is plausible to the recognizer and the glyph is raised."""
        for digit in decode_greedily(probabilities, self.characters):
            superscript = self._superscripts.get(digit.text)
            if not superscript or probabilities[digit.frame, self.classes[superscript]] < _MIN_RECOVERY_POSTERIOR:
                continue
            if profile.is_superscript(locate_characters([digit], profile, len(probabilities))[0]):
                self._assign_frames(probabilities, digit.frame, digit.end_frame, superscript)

    def _recover_unread_marks(self, probabilities: Probabilities, profile: LineProfile) -> None:
        """Decode a symbol at each unread mark where it is the most probable class but for the blank and the space."""
        decoded = decode_greedily(probabilities, self.characters)
        for span in profile.find_unread_marks(locate_characters(decoded, profile, len(probabilities))):
            frames = _get_frames(span, profile, len(probabilities))
            visible = probabilities[frames].copy()
            visible[:, [BLANK_INDEX, self.classes[" "]]] = 0
            offset, index = divmod(int(visible.argmax()), visible.shape[1])
            min_posterior = max(_MIN_RECOVERY_POSTERIOR, _MIN_RECOVERY_FRACTION * visible[offset].sum())
            if self.characters[index] in self._recoverable_characters and visible[offset, index] >= min_posterior:
                frame = frames.start + offset
                self._assign_frames(probabilities, frame, frame + 1, self.characters[index])

    def _assign_frames(
        self, probabilities: Probabilities, start: int, stop: int, character: str, posterior: float = 0.0
    ) -> None:
        """Make the frames from `start` to `stop` decode to `character`, with at least `_RECOVERED_POSTERIOR`."""
        posterior = max(posterior, _RECOVERED_POSTERIOR)
        probabilities[start:stop] = 0
        probabilities[start:stop, BLANK_INDEX] = 1
        probabilities[start, [BLANK_INDEX, self.classes[character]]] = 1 - posterior, posterior


def _get_frames(span: Span, profile: LineProfile, frame_count: int) -> slice:
    """Return the frames that overlap `span`."""
    return slice(span.left * frame_count // profile.width, math.ceil(span.right * frame_count / profile.width))
