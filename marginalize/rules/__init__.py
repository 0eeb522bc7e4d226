"""The rule engine: rewrites expectations into closed forms, or into open ones of the lowest dimension."""

from marginalize.rules.arguments import argued
from marginalize.rules.catalogue import REDUCING_RULES
from marginalize.rules.corners import corners, may_break
from marginalize.rules.engine import Solution, as_derivative, resting_on, solve
from marginalize.rules.growth import unproven
from marginalize.rules.rule import Rewrite, UserRule, containers, dimension
from marginalize.rules.simplification.simplify import OUTSIDE_DOMAIN

__all__ = [
    "OUTSIDE_DOMAIN",
    "REDUCING_RULES",
    "Rewrite",
    "Solution",
    "UserRule",
    "argued",
    "as_derivative",
    "containers",
    "corners",
    "dimension",
    "may_break",
    "resting_on",
    "solve",
    "unproven",
]
