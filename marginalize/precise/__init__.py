"""Values to any number of digits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marginalize.precise.formula import Formula
from marginalize.precise.result import Reference
from marginalize.precise.statement import Statement

if TYPE_CHECKING:
    from sympy import Expr

    from marginalize.precise.proof import Prover

__all__ = ["Formula", "Reference", "Statement", "prover"]


def prover(expr: Expr) -> Prover:
    """The back end that proves its enclosures. It needs python-flint."""
    from marginalize.precise.proof import Prover

    return Prover(expr)
