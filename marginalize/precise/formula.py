"""An expression's value at a point, with the precision raised until the digits asked for are right."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction

import mpmath
import sympy
from mpmath.libmp import from_man_exp
from sympy import Basic, Expr

from marginalize.errors import AccuracyError
from marginalize.precise import symmetry
from marginalize.precise.balls import Ball, Imprecise, rounded
from marginalize.precise.constants import is_zero, may_be_zero
from marginalize.precise.effort import Effort, allowance
from marginalize.precise.graph import Graph, Node
from marginalize.precise.nodes import compile_node
from marginalize.precise.program import SPARE_BITS, Compiler, Scope
from marginalize.precise.result import Reference, decimal
from marginalize.symbolic.building import SYMPY_LOCK
from marginalize.symbolic.functions import OwenT, Phi2
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import RowAverage

_KEPT_BITS = 7  # the error is below a hundredth of a unit in the last digit
_SHOWN_BITS = 32  # beyond those, the working precision's bits are rounded off
_GUARD_BITS = 10  # spent on the errors of many panels and operations
_ALLOWANCE_NEAR_ZERO = 2e6  # less, as no effort settles an exact zero
# The most bits that cancellation may take. The variance of expit(700 + b) takes two thousand.
_MOST_LOST = 4096
_MOST_LOST_ELEMENTARY = 2**16
_NODE_WORDS = {RowAverage: "summed over rows", Root: "with an enclosed root"}
_SLOW = (
    Expectation,
    Root,
    OwenT,
    Phi2,
    sympy.hyper,
    sympy.besselk,
    sympy.zeta,
    sympy.polygamma,
    sympy.erfinv,
)
_SLOW += (sympy.gamma, sympy.loggamma, sympy.beta, sympy.binomial, sympy.factorial)  # type: ignore[assignment]


class Attempts:
    """Scopes of rising precision for one point, within one allowance of effort."""

    def __init__(self, point: Mapping[str, Fraction], bits: int, most_lost: int) -> None:
        self.point, self.bits, self.most_lost = point, bits, most_lost
        self.lost = 0
        self.short = 0  # how many bits the last attempt lacked, where that is known

    def __iter__(self) -> Iterator[Scope]:
        effort = Effort(allowance(self.bits))
        while True:
            bits, self.short = self.bits + self.lost, 0
            yield Scope(
                Graph(bits + SPARE_BITS),
                self.point,
                bits,
                effort,
                careful=self.lost > 0,
                grants=not self.lost,
            )
            if not self.lost:  # so that a long sum of integrals can be repeated too
                effort.left = max(effort.left, 8 * effort.spent)
            if self.lost >= self.most_lost:
                return
            step = max(self.short + _GUARD_BITS, self.lost // 4) if self.short else max(self.lost, 64)
            self.lost = min(self.lost + step, self.most_lost)

    def tried(self) -> str:
        return f"tried up to {int((self.bits + self.lost) * math.log10(2)):,} digits of working precision"


def most_lost(expr: Basic) -> int:
    return _MOST_LOST if expr.has(*_SLOW) else _MOST_LOST_ELEMENTARY


def method_of(expr: Basic) -> str:
    parts = ["quadrature" if expr.has(Expectation) else "closed form"]
    parts += [words for kind, words in _NODE_WORDS.items() if expr.has(kind)]
    return ", ".join(parts)


class Formula:
    """A closed form, or any expression in open expectations, compiled once for all points."""

    def __init__(self, expr: Expr) -> None:
        with SYMPY_LOCK:
            self._expr, self._code = expr, Compiler(compile_node).code(expr)
            self._method = method_of(expr)
            self._most_lost = most_lost(expr)

    def reference(self, point: Mapping[str, Fraction], digits: int) -> Reference:
        wanted = math.ceil(digits * math.log2(10)) + _KEPT_BITS
        attempts = Attempts(point, wanted + _GUARD_BITS, self._most_lost)
        refusal = f"cannot deliver {digits:,} digits" if digits > 1 else "cannot deliver even one digit"
        problem, may_vanish = "an intermediate value could not be told from a pole or a jump", True
        for scope in attempts:
            try:
                value = self._code(scope)
            except Imprecise as error:
                problem = str(error) or problem
                continue
            except AccuracyError as error:
                if not attempts.lost:
                    raise AccuracyError(f"{refusal}: {error}") from None
                problem += f", and then {error}"
                break
            assert not isinstance(value, Node)
            ball = scope.graph.numbers.ball(value)
            if is_zero(value) or ball.r << wanted <= abs(ball.m):
                return self._result(rounded(ball.m, ball.e, ball.r, ball.top, wanted + _SHOWN_BITS), digits)
            problem = "terms cancel"
            if not may_be_zero(ball):
                attempts.short = wanted + int(ball.r.bit_length() - (abs(ball.m) - ball.r).bit_length()) + 1
            elif may_vanish and symmetry.vanishes(self._expr, point):
                return self._result(Ball(0, 0, 0, 0), digits)
            else:
                if may_vanish:
                    scope.effort.limit(_ALLOWANCE_NEAR_ZERO + 8 * scope.effort.spent)
                bound = decimal(_number(ball.top + ball.r, ball.e), 2)
                problem, may_vanish = f"the value is below {bound} in size and may be exactly zero", False
        raise AccuracyError(f"{refusal}: {problem}; {attempts.tried()}")

    def _result(self, value: Ball, digits: int) -> Reference:
        return Reference(_number(value.m, value.e), _number(value.r, value.e), digits, self._method)


def _number(mantissa: int, exponent: int) -> mpmath.mpf:
    return mpmath.mp.make_mpf(from_man_exp(mantissa, int(exponent)))
