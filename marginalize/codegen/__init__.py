"""A quantity as a stand-alone function in Python, R or C."""

from marginalize.codegen.generating import Options, code
from marginalize.codegen.quantity import Quantity

__all__ = ["Options", "Quantity", "code"]
