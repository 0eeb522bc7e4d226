"""The one place that reads and writes users' files."""

from marginalize.data.cells import Rows
from marginalize.data.disk import picture_format, read_text, write_atomically, write_figure
from marginalize.data.reading import read_rows
from marginalize.data.writing import aligned, csv_text

__all__ = [
    "Rows",
    "aligned",
    "csv_text",
    "picture_format",
    "read_rows",
    "read_text",
    "write_atomically",
    "write_figure",
]
