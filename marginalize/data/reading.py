"""Finding the table in a file as R, a spreadsheet or a person saved it."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from marginalize.data.cells import Rows, as_text, is_number
from marginalize.data.disk import FilePath, read_text
from marginalize.errors import ModelError

MAX_CELLS = 5_000_000
MAX_PREAMBLE = 200  # rows above the header
_SAMPLE = 2**20  # characters in which to look for the header
# Semicolons come first, so that a comma in a table of one column is a decimal mark.
_SEPARATORS = ";,\t| "


class _Row(NamedTuple):
    line: int
    cells: list[str]
    raw: str


class _Layout(NamedTuple):
    score: tuple[int, bool, bool, int]
    separator: str
    header_line: int


def read_rows(path: FilePath, expected: Collection[str] = ()) -> Rows:
    """Read a delimited table with a header. Columns without a name, such as R's row names, are left out.

    `expected` names columns that the table may have. They tell the header from a title above it.
    """
    text = read_text(path)
    wanted = {name.casefold() for name in expected}
    layouts = [layout for mark in _SEPARATORS if (layout := _layout(text[:_SAMPLE], mark, wanted))]
    if not layouts:
        raise ModelError(f"{path} has no header: its first row must name the columns")
    _, separator, header_line = max(layouts, key=lambda layout: layout.score)
    if text.count(separator) + max(map(text.count, "\r\n")) > MAX_CELLS:
        raise ModelError(f"{path} is too large: the limit is {MAX_CELLS:,} cells")
    try:
        return _table(str(path), _split(text, separator), separator, header_line)
    except csv.Error as error:
        raise ModelError(f"{path}, {error}") from None


def _split(text: str, separator: str) -> Iterator[_Row]:
    """The rows that are not empty."""
    consumed: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.StringIO(text, newline=None):
            consumed.append(line)
            # A comment is free text: a quotation mark in it opens no cell.
            yield line.replace('"', "") if len(consumed) == 1 and line.startswith("# ") else line
        consumed.append("")

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            if not consumed[-1]:
                raise csv.Error("a quotation mark is never closed")
            if any(cells := [cell.strip() for cell in row]):
                yield _Row(start, cells, consumed[0])
            start = reader.line_num + 1
            consumed.clear()
    except csv.Error as error:
        raise csv.Error(f"line {start}: {error}") from None


def _layout(sample: str, separator: str, wanted: set[str]) -> _Layout | None:
    """The likeliest header under one separator: the most expected names, then the most names."""
    rows: list[_Row] = []
    with suppress(csv.Error):  # the sample may end inside a cell; a real fault is met again in the full text
        for row in islice(_split(sample, separator), MAX_PREAMBLE + 1):
            rows.append(row)
    first = next((i for i, row in enumerate(rows) if not row.raw.lstrip('"').startswith("#")), len(rows))
    if 0 < first < len(rows) and any(map(is_number, rows[first].cells)):
        first -= 1  # numpy.savetxt writes the header as a comment
        rows[first] = _uncommented(rows[first], separator)
    rows = [row for row in rows[first:] if not row.raw.lstrip('"').startswith("#")]
    layouts: list[_Layout] = []
    for row, following in zip(rows, [*rows[1:], None], strict=False):
        names = [cell for cell in row.cells if cell]
        matches = len(wanted.intersection(as_text(name).casefold() for name in names))
        if not matches and any(is_number(name) for name in names):
            if not is_number(names[0]) and not layouts:
                continue  # a title such as "Trial, 1998"
            break
        fits = following is None or _fits(following, row) or _has_row_name(following, row)
        usual = separator not in "| "  # the others are also found inside titles and names
        if usual or (matches and fits):
            layouts.append(_Layout((matches, fits, usual, len(names)), separator, row.line))
    return max(layouts, key=lambda layout: layout.score, default=None)


def _uncommented(row: _Row, separator: str) -> _Row:
    if not row.raw.startswith("#"):
        return row
    name = row.cells[0].removeprefix("#").strip()
    return _Row(row.line, [name] * (bool(name) or separator != " ") + row.cells[1:], "")


def _fits(row: _Row, header: _Row) -> bool:
    """Whether the row has a cell under every name, and nothing beyond the header."""
    return not any(row.cells[len(header.cells) :]) and not any(header.cells[len(row.cells) :])


def _has_row_name(row: _Row, header: _Row) -> bool:
    """R's write.table puts a quoted name before each row, and nothing above it."""
    return len(row.cells) == len(header.cells) + 1 and row.raw.startswith('"') and bool(row.cells[-1])


def _table(source: str, rows: Iterator[_Row], separator: str, header_line: int) -> Rows:
    header = _uncommented(next(row for row in rows if row.line >= header_line), separator)
    named = [position for position, name in enumerate(header.cells) if name]
    cells: list[tuple[str, ...]] = []
    lines: list[int] = []
    shifted = False
    for row in rows:
        if row.cells == header.cells or (row.raw.startswith("#") and not _fits(row, header)):
            continue  # files joined end to end, or a comment
        shifted = shifted if cells else _has_row_name(row, header)
        if shifted:
            del row.cells[0]
        if not _fits(row, header) or any(row.cells[named[-1] + 1 :]):
            raise ModelError(
                f"{source}, line {row.line}: {row.raw.strip()[:60]!r} does not have one value for each "
                f"of the {named[-1] + 1} columns in line {header.line}"
            )
        cells.append(tuple([row.cells[position] for position in named]))
        lines.append(row.line)
    if not cells:
        raise ModelError(f"{source} has no rows below its header in line {header.line}")
    names = tuple(as_text(header.cells[position]) for position in named)
    return Rows(source, names, tuple(cells), tuple(lines), separator)
