"""The one place that reads and writes users' files."""

from marginalize.files.disk import picture_format, read_text, write_atomically, write_figure
from marginalize.files.reading import read_rows
from marginalize.files.rows import Rows
from marginalize.files.writing import aligned, csv_text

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
