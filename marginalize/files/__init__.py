"""The one place that reads and writes users' files."""

from marginalize.files.disk import read_text, write_atomically
from marginalize.files.reading import read_rows
from marginalize.files.rows import Rows
from marginalize.files.writing import csv_text

__all__ = ["Rows", "csv_text", "read_rows", "read_text", "write_atomically"]
