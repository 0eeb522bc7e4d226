"""The rule engine: rewrites expectations into closed forms, or into open ones of the lowest dimension."""

from marginalize.rules.catalogue import REDUCING_RULES
from marginalize.rules.engine import Solution, solve
from marginalize.rules.rule import Rewrite, UserRule, dimension

__all__ = ["REDUCING_RULES", "Rewrite", "Solution", "UserRule", "dimension", "solve"]
