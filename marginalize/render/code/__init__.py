"""Source code in Python, R and C for a routine given as SymPy expressions."""

from marginalize.render.code.languages import LANGUAGES, Language
from marginalize.render.code.source import source

__all__ = ["LANGUAGES", "Language", "source"]
