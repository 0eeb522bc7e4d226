"""Solving an equation by undoing, from the outside in, the functions that hold the unknown."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import sympy
from sympy import Add, Dummy, Expr, Mul, Ne, S, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.derivation.signs import sign_of
from marginalize.symbolic.building import apply, power, require_real
from marginalize.symbolic.functions import FUNCTIONS, INVERSES
from marginalize.symbolic.intervals import Interval
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.polynomials import linear
from marginalize.symbolic.ranges import Ranges

_MAX_OPERATIONS = 80  # of a formula in which the unknown occurs more than once


def inside(value: Expr, bounds: Interval) -> Iterator[Boolean]:
    """The statements that a value lies in an interval."""
    if not bounds.low.is_infinite:
        yield value > bounds.low if bounds.open_low else value >= bounds.low
    if not bounds.high.is_infinite:
        yield value < bounds.high if bounds.open_high else value <= bounds.high


@dataclass
class Inversion:
    """Isolates `unknown`, and gathers the statements under which what it finds is the one solution."""

    unknown: Symbol
    known: Ranges
    positive: Collection[Expr] = ()  # wherever the quantity exists
    reached: list[Boolean] = field(default_factory=list)  # otherwise there is no solution
    moves: list[Boolean] = field(default_factory=list)  # otherwise the unknown drops out

    def solve(self, side: Expr, level: Expr) -> Expr | None:
        """The unknown where side = level, or None. Raises `UndefinedError` if a constant is out of reach."""
        while side != self.unknown:
            if (
                isinstance(side, Node)
                or (step := self._undo(side, level) or self._fraction(side, level)) is None
            ):
                return None
            side, level = step
        return level

    def _undo(self, side: Expr, level: Expr) -> tuple[Expr, Expr] | None:
        moving, fixed = sympy.sift(side.args, lambda arg: arg.has(self.unknown), binary=True)
        if side.is_Add and fixed:
            return Add(*moving), level - Add(*fixed)
        if side.is_Mul and fixed:
            self.moves.append(Ne(Mul(*fixed), 0))
            return Mul(*moving), level / Mul(*fixed)
        if len(moving) != 1:
            return None
        if side.is_Pow:
            return self._power(side.base, side.exp, level)
        if isinstance(side, sympy.Abs) and (sign := sign_of(moving[0], self.known).like).is_number:
            self.reached.append(level >= 0)
            return moving[0], sign * level
        if side.func not in INVERSES:
            return None
        if level.func is side.func:
            return moving[0], level.args[0]
        self.reached += inside(level, FUNCTIONS[side.func].range)
        return moving[0], require_real(apply(INVERSES[side.func], level))

    def _power(self, base: Expr, exponent: Expr, level: Expr) -> tuple[Expr, Expr] | None:
        if exponent.has(self.unknown):
            if sign_of(base, self.known).like != 1:
                return None
            self.moves += [base > 0, Ne(base, 1)]
            self.reached.append(level > 0)
            return exponent, require_real(sympy.log(level) / sympy.log(base))
        if exponent.is_odd:
            self.reached += [Ne(level, 0)] * bool(exponent < 0)
            size = power(abs(level), 1 / exponent)
            return base, require_real(1 / level if exponent == -1 else sympy.sign(level) * size)
        # A fractional power is real only for a base that is not negative.
        is_root = exponent.is_Rational and not exponent.is_Integer
        sign = S.One if is_root or base in self.positive else sign_of(base, self.known).like
        if sign != 1 and not (sign == -1 and exponent.is_even):
            return None
        self.moves.append(Ne(exponent, 0))
        self.reached.append(level >= 0 if exponent.is_positive else level > 0)
        return base, sign * require_real(power(level, 1 / exponent))

    def _fraction(self, side: Expr, level: Expr) -> tuple[Expr, Expr] | None:
        """(a u + b)/(c u + d), in a part u that holds the unknown, as in v/(v + e) or s**2/(1 + s**2)."""
        if side.has(Node) or sympy.count_ops(side) > _MAX_OPERATIONS:
            return None
        u, side = Dummy(real=True), sympy.expand_power_exp(side)
        for part in dict.fromkeys(sympy.preorder_traversal(side)):
            if not isinstance(part, Expr) or part == side or not part.has(self.unknown):
                continue
            if (shape := side.xreplace({part: u})).has(self.unknown):
                continue
            top, bottom = (linear(own, [u]) for own in shape.as_numer_denom())
            if top and bottom:
                self.moves.append(
                    Ne(sympy.expand(top.slope * bottom.intercept - top.intercept * bottom.slope), 0)
                )
                divisor = sympy.factor_terms(top.slope - level * bottom.slope)
                self.reached.append(Ne(divisor, 0))
                return part, require_real(
                    sympy.factor_terms(level * bottom.intercept - top.intercept) / divisor
                )
        return None
