"""A derivation as a stand-alone function in Python, R or C."""

from marginalize.codegen.generating import code

__all__ = ["code"]
