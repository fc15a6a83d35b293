"""The block types of a page. Results import them without importing OpenCV."""

from typing import Literal, NamedTuple

BlockKind = Literal["text", "table"]


class OrderedBlock(NamedTuple):
    kind: BlockKind
    paragraphs: list[list[list[int]]]  # box indices, by paragraph and row

    @property
    def rows(self) -> list[list[int]]:
        return [row for paragraph in self.paragraphs for row in paragraph]
