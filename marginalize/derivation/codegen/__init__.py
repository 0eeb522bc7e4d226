"""A derivation as a stand-alone function in Python, R or C."""

from marginalize.derivation.codegen.generating import code

__all__ = ["code"]
