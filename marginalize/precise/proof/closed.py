"""A ball around the value of an expression at a point."""

import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce
from typing import Any, TypeAlias

import sympy
from sympy import Basic, Expr, S
from sympy.logic.boolalg import Boolean

from marginalize.errors import AccuracyError, UndefinedError
from marginalize.precise import balls
from marginalize.precise.constants import Arithmetic, midpoint
from marginalize.precise.equations import Equation
from marginalize.precise.proof import integrals, intervals
from marginalize.precise.proof.balls import HALF, ZERO, Ball, Effort, NoProof, arb, flint, power
from marginalize.precise.proof.integrals import Integral
from marginalize.precise.proof.operations import AT_A_POINT
from marginalize.symbolic.building import MAX_NUMBER_BITS, Held
from marginalize.symbolic.functions import OwenT, Phi2
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import RowAverage

fmpq = flint.fmpq
Number: TypeAlias = Any  # an exact fmpq for as long as possible, so that an exact zero is known as one

_FUNCTION_COST = 20  # of a special function, in operations on balls
_CONSTANTS = {S.Pi: arb.pi, S.Exp1: arb.const_e, S.EulerGamma: arb.const_euler, S.Catalan: arb.const_catalan}
_CONSTANTS |= {S.GoldenRatio: lambda: (1 + arb(5).sqrt()) * HALF}
_COMPARISONS = {"<": (-1,), "<=": (-1, 0), "==": (0,), "!=": (-1, 1), ">=": (0, 1), ">": (1,)}


def _binomial(n: Ball, k: Ball) -> Ball:
    if k.is_integer():
        return (n - k + 1).rising(k) * (k + 1).rgamma() if k >= ZERO else ZERO
    return (n + 1).gamma() * (k + 1).rgamma() * (n - k + 1).rgamma()


def _polygamma(order: Ball, x: Ball) -> Ball:
    if not (order.is_integer() and order >= ZERO):
        raise NoProof("polygamma needs a whole order")
    return flint.acb(x).polygamma(flint.acb(order)).real


_FUNCTIONS: dict[str, Callable[..., Ball]] = {
    **AT_A_POINT,
    **{
        name: getattr(arb, name)
        for name in ("tan", "cot", "acos", "sinh", "cosh", "tanh", "atanh", "erf", "erfc", "erfinv", "zeta")
    },
    "phi": lambda x: (-x * x * HALF).exp() * (2 * arb.pi()).rsqrt(),
    "loggamma": arb.lgamma,
    "factorial": lambda x: (x + 1).gamma(),
    "beta": lambda a, b: a.gamma() * b.gamma() * (a + b).rgamma(),
    "binomial": _binomial,
    "polygamma": _polygamma,
    "besselk": lambda order, x: x.bessel_k(order),
}


def integrals_in(expr: Basic) -> dict[Basic, Integral]:
    """The integral behind each expectation, OwenT and Phi2, including those in other integrals' constants."""
    found: dict[Basic, Integral] = {}
    waiting, seen = [expr], set()
    while waiting:
        if (part := waiting.pop()) in seen:
            continue
        seen.add(part)
        if isinstance(part, Expectation):
            found[part] = integrals.of_expectation(part)
        else:
            waiting += part.args
            if isinstance(part, OwenT | Phi2):
                make = integrals.of_owen_t if isinstance(part, OwenT) else integrals.of_bivariate_gain
                found[part] = make(*part.args)
        if part in found:
            waiting += found[part].constants
    return found


class _Undecided(Exception):
    """A sign cannot be told at this precision."""


class Valuation:
    """Values at one point and one precision. A ball that is not finite means that nothing is known yet."""

    def __init__(
        self, point: Mapping[str, Fraction], integrals: Mapping[Basic, Integral], bits: int, effort: Effort
    ) -> None:
        self._point, self._integrals, self._bits, self._effort = point, integrals, bits, effort
        self._known: dict[Basic, Number] = {}
        self.rules: set[str] = set()

    def ball(self, expr: Expr) -> Ball:
        return arb(self._value(expr))

    def _ball_if_defined(self, expr: Expr) -> Ball:
        try:
            return self.ball(expr)
        except UndefinedError:
            return arb.nan()

    def _value(self, expr: Expr) -> Number:
        if (value := self._known.get(expr)) is None:
            try:
                value = self._known[expr] = self._compute(expr)
            except _Undecided:
                value = self._known[expr] = arb.nan()
        return value

    def _compute(self, expr: Expr) -> Number:
        if expr.is_Symbol:
            return fmpq(*self._point[expr.name].as_integer_ratio())
        if expr.is_Rational:
            return fmpq(expr.p, expr.q)
        if expr in _CONSTANTS:
            return _CONSTANTS[expr]()
        if expr.is_Atom:
            raise UndefinedError("it is not a real number")
        if isinstance(expr, Expectation):
            return self._integrate(expr)
        if isinstance(expr, RowAverage):
            rows = zip(expr.table.shares, expr.points(), strict=True)
            return sum(
                fmpq(*share.as_integer_ratio()) * self._at(expr.body, row, self._bits) for share, row in rows
            )
        if isinstance(expr, Root):
            return self._root(expr)
        if isinstance(expr, sympy.Piecewise):
            return self._first_branch(expr)
        self._effort.spend(_FUNCTION_COST if expr.is_Function else len(expr.args))
        if isinstance(expr, sympy.hyper):
            return self._hypergeometric(expr)
        args = [self._value(arg) for arg in expr.args]
        if expr.is_Add or expr.is_Mul or isinstance(expr, Held):
            return reduce(operator.add if expr.is_Add else operator.mul, args)
        if expr.is_Pow:
            return _power(*args)
        if isinstance(expr, OwenT):
            return self._integrate(expr)
        if isinstance(expr, Phi2):
            return self._bivariate(expr, *args)
        return _function(expr.func.__name__, args)

    def _at(self, expr: Expr, values: Mapping[str, Fraction], bits: int) -> Number:
        inner = Valuation({**self._point, **values}, self._integrals, bits, Effort(self._effort.left))
        inner.rules = self.rules
        return inner._value(expr)

    def _root(self, node: Root) -> Ball:
        def at(expr: Expr, values: Mapping[str, Fraction], bits: int) -> Any:
            try:
                value = self._at(expr, values, bits)
            except NoProof as error:
                raise AccuracyError(f"no proof was found: {error}") from None
            if isinstance(value, fmpq):
                return Fraction(int(value.p), int(value.q))
            if not value.is_finite():
                raise balls.Imprecise
            (m, e), (r, f) = (map(int, part.man_exp()) for part in (value.mid(), value.rad()))
            return balls.total([balls.Ball(m, e, 0, abs(m)), balls.Ball(0, f, r, 0)], bits + 64)

        name, numbers = node.variable.name, Arithmetic(self._bits + 64)
        equation = Equation(
            lambda x, bits: at(node.body, {name: midpoint(x)}, bits), name, numbers, self._bits
        )
        try:
            limits = [None if end.is_infinite else at(end, {}, self._bits) for end in node.limits]
            root = numbers.ball(equation.root(*limits))
        except balls.Imprecise:
            raise _Undecided from None
        return arb((int(root.m), int(root.e)), (int(root.r), int(root.e)))

    def _integrate(self, expr: Expr) -> Ball:
        value, rule = self._integrals[expr].enclose(self._ball_if_defined, self._bits, self._effort)
        self.rules.add(rule)
        return value

    def _hypergeometric(self, expr: Expr) -> Ball:
        """2F1 takes a limit where parameters differ by whole numbers, which Arb cannot tell from balls."""
        z, above, below = self.ball(expr.argument), [*map(self.ball, expr.ap)], [*map(self.ball, expr.bq)]
        if (len(above), len(below)) != (2, 1):
            return z.hypgeom(above, below)
        a, b, c = map(self._value, (*expr.ap, *expr.bq))
        balls = {"ab": arb(a - b), "ac": arb(a - c), "bc": arb(b - c), "abc": arb(a + b - c)}
        if any(gap.contains_integer() and not gap.is_integer() for gap in balls.values()):
            raise _Undecided
        return z.hypgeom_2f1(*above, *below, **{name: gap.is_integer() for name, gap in balls.items()})

    def _bivariate(self, expr: Expr, h: Number, k: Number, rho: Number) -> Ball:
        signs = _sign(1 + rho), _sign(1 - rho)
        if -1 in signs:
            raise UndefinedError("the correlation in Phi2 is outside [-1, 1]")
        low, high = arb(h).min(arb(k)), arb(h).max(arb(k))
        value = intervals.normal_cdf_at(low)
        if not signs[1]:
            return value
        value = ZERO if h + k <= 0 else (value - intervals.normal_cdf_at(-high)).max(ZERO)
        return value + self._integrate(expr) if signs[0] else value

    def _first_branch(self, expr: Expr) -> Number:
        for value, case in expr.args:
            if self._holds(case):
                return self._value(value)
        raise UndefinedError("no branch of Piecewise applies")

    def _holds(self, case: Boolean) -> bool:
        if case.is_Relational:
            return _sign(self._value(case.lhs) - self._value(case.rhs)) in _COMPARISONS[case.rel_op]
        if isinstance(case, sympy.And | sympy.Or):
            return (all if isinstance(case, sympy.And) else any)(map(self._holds, case.args))
        if isinstance(case, sympy.ITE):
            return self._holds(case.args[1 if self._holds(case.args[0]) else 2])
        return not self._holds(case.args[0]) if isinstance(case, sympy.Not) else bool(case)


def _sign(x: Number) -> int:
    if not (x > 0 or x < 0 or x == 0):
        raise _Undecided
    return int(x > 0) - int(x < 0)


def _power(base: Number, exponent: Number) -> Number:
    if base == 0 and exponent < 0:
        raise UndefinedError("it divides by zero")
    if isinstance(exponent, fmpq):
        if base < 0 and exponent.q != 1:
            raise UndefinedError("it takes a root of a negative number")
        if isinstance(base, fmpq) and abs(exponent.p) * base.height_bits() <= MAX_NUMBER_BITS:
            if exponent.q == 1:
                return base ** int(exponent.p)
            if exponent.q == 2 and (root := fmpq(math.isqrt(base.p), math.isqrt(base.q))) ** 2 == base:
                return root ** int(exponent.p)
    return power(arb(base), arb(exponent))


def _function(name: str, args: list[Number]) -> Number:
    x = args[0]
    if name == "Abs":
        return abs(x)
    if name == "sign":
        return fmpq(_sign(x))
    if name == "Heaviside":
        return (fmpq(0), args[1], fmpq(1))[_sign(x) + 1]
    if name in ("Max", "Min"):
        if all(isinstance(arg, fmpq) for arg in args):
            return max(args) if name == "Max" else min(args)
        return reduce(arb.max if name == "Max" else arb.min, map(arb, args))
    if name == "log" and x <= 0:
        raise UndefinedError("it takes the logarithm of a number that is not positive")
    if name not in _FUNCTIONS:
        raise NoProof(f"there is no enclosure for {name}")
    return _FUNCTIONS[name](*map(arb, args))
