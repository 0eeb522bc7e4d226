"""A quantity as a stand-alone function in Python, R or C."""

from marginalize.codegen.generating import Options, code
from marginalize.codegen.quantity import Quantity
from marginalize.codegen.vectors import Vectors, code_in_vectors

__all__ = ["Options", "Quantity", "Vectors", "code", "code_in_vectors"]
