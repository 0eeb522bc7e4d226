"""Source code in Python, R and C for a routine given as SymPy expressions."""

from marginalize.codegen.printing.languages import LANGUAGES, Language
from marginalize.codegen.printing.source import source

__all__ = ["LANGUAGES", "Language", "source"]
