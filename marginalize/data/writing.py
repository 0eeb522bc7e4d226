"""Tables as text: CSV in which users' text stays text, and columns for the screen."""

import csv
import io
from collections.abc import Iterable

from marginalize.data.cells import FORMULA, is_number


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """A table as CSV. None is an empty cell.

    Text that a spreadsheet would run as a formula gets an apostrophe in front, which `read_rows` takes off.
    """
    out = io.StringIO()
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after one, so those are quoted.
    plain = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in (header, *rows):
        cells = [_cell(value) for value in row]
        joined = "".join(cells)
        risky = joined.startswith("#") or any(mark in joined for mark in ";\t\r")
        (quoted if risky else plain).writerow(cells)
    return out.getvalue()


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if FORMULA.match(text) and not is_number(text) else text


def aligned(rows: Iterable[Iterable[object]]) -> str:
    """A table as text, in columns."""
    table = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
