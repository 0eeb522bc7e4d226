"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable

from marginalize.files.rows import FORMULA, is_number


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]], comments: Iterable[str] = ()) -> str:
    """A table as CSV, below `comments` as lines that start with "# ". None is an empty cell.

    Text that a spreadsheet would run as a formula gets an apostrophe in front, which `read_rows` takes off.
    """
    out = io.StringIO()
    for comment in comments:
        out.write(f"# {_comment(comment)}\n")
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after one, so those are quoted.
    plain = csv.writer(out, lineterminator="\n")
    quoted = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in (header, *rows):
        cells = [_cell(value) for value in row]
        joined = "".join(cells)
        (quoted if joined.startswith("#") or any(mark in joined for mark in ";\t\r") else plain).writerow(
            cells
        )
    return out.getvalue()


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if FORMULA.match(text) and not is_number(text) else text


def _comment(text: str) -> str:
    """One line, in which nothing after a separator starts a formula."""
    text = " ".join(text.split()).replace('"', "'")
    for mark in ",;":
        first, *rest = text.split(mark)
        text = mark.join([first, *(f"'{piece}" if FORMULA.match(piece) else piece for piece in rest)])
    return text
