"""Values to any number of digits, and proofs of them."""

from marginalize.precise.formula import Formula
from marginalize.precise.result import Reference
from marginalize.precise.statement import Statement

__all__ = ["Formula", "Reference", "Statement"]
