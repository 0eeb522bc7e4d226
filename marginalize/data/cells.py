"""A table's cells, and what they mean as text and as numbers."""

import re
from dataclasses import dataclass
from functools import cached_property

from marginalize.errors import ModelError, unknown

_MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "missing"})
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"([+-]?)(inf|nan)(?:inity)?", re.IGNORECASE | re.ASCII)
# 1,234 and 1.234 are each a decimal in some countries and a whole number in others.
_TWO_WAYS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<gap>[., '’\u00a0\u202f])[0-9]{3}(?:(?P=gap)[0-9]{3})*"
    r"(?:(?!(?P=gap))[.,][0-9]+)?"
)
# A spreadsheet runs such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*\s*[=+\-@]")


def is_number(cell: str) -> bool:
    return bool(_DECIMAL.fullmatch(cell) or _NOT_FINITE.fullmatch(cell))


def as_text(cell: str) -> str:
    """A cell without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Rows:
    """A table as text. A column is asked for by its name, in any letter case."""

    source: str
    header: tuple[str, ...]
    cells: tuple[tuple[str, ...], ...]  # row by row, without spaces around them
    lines: tuple[int, ...]  # where in the file each row starts
    separator: str = ","

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    @cached_property
    def _index(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for position, title in enumerate(self.header):
            index.setdefault(title.casefold(), []).append(position)
        return index

    def _positions(self, name: str) -> list[int]:
        alike = self._index.get(name.casefold(), [])
        return [position for position in alike if self.header[position] == name] or alike

    def _column(self, name: str) -> list[str]:
        positions = self._positions(name)
        if not positions:
            raise ModelError(f"{self.source}: {unknown('column', name, self.header)}")
        if len(positions) > 1:
            raise ModelError(
                f"{self.source}: {len(positions)} columns are named {name!r}; rename all but one"
            )
        return [row[positions[0]] for row in self.cells]

    def error(self, index: int, problem: str) -> ModelError:
        """An error that points at the line of row `index`."""
        return ModelError(f"{self.source}, line {self.lines[index]}: {problem}")

    def text(self, name: str) -> list[str | None]:
        """A column as text, with None for an empty cell or NA."""
        return [None if cell in ("", "NA") else as_text(cell) for cell in self._column(name)]

    def numbers(self, name: str, *, missing: bool = False) -> list[str | None]:
        """A column as exact decimal text with a point, or "inf", "-inf" or "nan".

        A missing value is an error, or None where `missing` allows it.
        """
        values: list[str | None] = []
        for index, cell in enumerate(self._column(name)):
            if cell not in _MISSING:
                values.append(self._number(cell.replace("−", "-"), index, name))
            elif missing:
                values.append(None)
            else:
                raise self.error(index, f"{name} has no value")
        return values

    def _number(self, cell: str, index: int, name: str) -> str:
        if _DECIMAL.fullmatch(cell):
            if _TWO_WAYS.fullmatch(cell) and cell[-4] != self._decimal_mark:
                choice = f"{cell[:-4]}{cell[-3:]} for the whole number, or {cell}0 for the decimal"
                raise self.error(index, f"{name} = {cell!r} is ambiguous: write {choice}")
            return cell.replace(",", ".")
        if match := _NOT_FINITE.fullmatch(cell):
            return "nan" if match[2].lower() == "nan" else f"{match[1].strip('+')}inf"
        if match := _GROUPED.fullmatch(cell):
            return cell.replace(match["gap"], "").replace(",", ".")
        raise self.error(index, f"{name} = {cell[:40]!r} is not a number")

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The mark in the numbers that can be read only one way; failing those, the separator's custom."""
        marks = {
            mark
            for row in self.cells
            for cell in row
            for mark in ".,"
            if mark in cell and _DECIMAL.fullmatch(cell) and not _TWO_WAYS.fullmatch(cell)
        }
        if marks:
            return marks.pop() if len(marks) == 1 else None
        return "," if self.separator == ";" and len(self.header) > 1 else "."
