"""Expressions compiled to a list of array operations, with each common part computed once."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy
from sympy import Basic, Expr, Rational, S, Symbol

from marginalize.fast.arithmetic import operations
from marginalize.fast.arithmetic.balls import DOUBLE, WIDE, Ball, Precision
from marginalize.fast.arithmetic.intervals import Span, Watch
from marginalize.fast.arithmetic.operations import Operation
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.expressions.functions import Integrated, Lifted, LogIntegrated, Unsupported, sign_of
from marginalize.symbolic.building import Held
from marginalize.symbolic.indicators import indicator

_CONSTANT_DIGITS = 40  # more than any long double has


class Tape:
    """The `outputs` as functions of the `inputs`. Raises `Unsupported` for a function it does not know."""

    def __init__(self, inputs: Sequence[Symbol], outputs: Sequence[Expr]) -> None:
        self._places: dict[Basic, int] = {symbol: place for place, symbol in enumerate(inputs)}
        self._named = {symbol.name: place for symbol, place in self._places.items()}
        self._inputs = self._size = len(inputs)
        self._constants: dict[int, dict[Any, Ball]] = {}
        self._steps: list[tuple[Operation, tuple[int, ...], int]] = []
        with np.errstate(all="ignore"):
            self._outputs = [self._place(output) for output in outputs]
        # Dropping each intermediate after its last use keeps a block in the processor's cache.
        last = {source: index for index, (_, sources, _) in enumerate(self._steps) for source in sources}
        self._program = [
            (operation, sources, target, [s for s in sources if last[s] == index and s not in self._outputs])
            for index, (operation, sources, target) in enumerate(self._steps)
        ]
        self._start = {
            at.dtype: [
                self._constants[place][at.dtype] if place in self._constants else None
                for place in range(self._inputs, self._size)
            ]
            for at in (DOUBLE, WIDE)
        }

    @property
    def length(self) -> int:
        return len(self._steps)

    @property
    def arity(self) -> int:
        """The most arguments that an operation takes."""
        return max((len(sources) for _, sources, _ in self._steps), default=0)

    @property
    def has_spans(self) -> bool:
        return all(operation.span for operation, _, _ in self._steps)

    def values(self, inputs: Sequence[Array]) -> list[Array]:
        """Plain float64 values, with no check."""
        start = [ball and ball[0] for ball in self._start[np.float64]]
        return self._run([*inputs, *start], "value")

    def balls(self, at: Precision, inputs: Sequence[Ball]) -> list[Ball]:
        return self._run([*inputs, *self._start[at.dtype]], "ball", at)

    def spans(self, at: Precision, watch: Watch, inputs: Sequence[Span]) -> list[Span]:
        start = [ball and (ball[0], ball[0]) for ball in self._start[at.dtype]]
        return self._run([*inputs, *start], "span", watch)

    def _run(self, slots: list[Any], reading: str, *context: Any) -> list[Any]:
        for operation, sources, target, spent in self._program:
            slots[target] = getattr(operation, reading)(*context, *[slots[source] for source in sources])
            for source in spent:
                slots[source] = None
        return [slots[place] for place in self._outputs]

    def _new(self, constant: Callable[[Precision], Ball] | None = None) -> int:
        if constant:
            self._constants[self._size] = {at.dtype: constant(at) for at in (DOUBLE, WIDE)}
        self._size += 1
        return self._size - 1

    def _apply(self, operation: Operation, *sources: int, fold: bool = True) -> int:
        if fold and all(source in self._constants for source in sources):
            return self._new(lambda at: operation.ball(at, *(self._constants[s][at.dtype] for s in sources)))
        self._steps.append((operation, sources, self._new()))
        return self._size - 1

    def _chain(self, operation: Operation, parts: Sequence[Expr]) -> int:
        """Constants come first, so that they fold."""
        ordered = sorted(parts, key=lambda part: bool(part.free_symbols))
        return reduce(lambda a, b: self._apply(operation, a, b), map(self._place, ordered))

    def _place(self, expr: Expr) -> int:
        if expr not in self._places:
            self._places[expr] = self._compile(expr)
        return self._places[expr]

    def _compile(self, expr: Expr) -> int:
        if isinstance(expr, Held):
            return self._place(expr.args[0])
        if isinstance(expr, Lifted):
            return self._apply(expr.operation, *(self._named[name] for name in expr.names), fold=False)
        if expr.is_Rational:
            return self._new(lambda at: _rounded(at, Fraction(int(expr.p), int(expr.q))))
        if expr.is_NumberSymbol or (expr.func is sympy.log and expr.args[0].is_Rational and expr.args[0] > 0):
            return self._place(Rational(expr.evalf(_CONSTANT_DIGITS)))
        if expr.is_Add:
            return self._chain(operations.ADD, expr.args)
        if expr.is_Mul or (expr.is_Pow and _is_reciprocal(expr)):
            return self._product(expr)
        if expr.is_Pow:
            return self._power(*expr.args)
        if isinstance(expr, sympy.Max | sympy.Min):
            return self._chain(operations.FUNCTIONS[expr.func], expr.args)
        if isinstance(expr, sympy.Piecewise):
            return self._cases(expr)
        if isinstance(expr, Integrated | LogIntegrated):
            kernel, *parameters = expr.args
            operation = kernel.operation(log=isinstance(expr, LogIntegrated))
            return self._apply(operation, *map(self._place, parameters), fold=False)
        if isinstance(expr, sympy.hyper) and len(expr.ap) <= len(expr.bq) + 1:
            arguments = map(self._place, (expr.argument, *expr.ap, *expr.bq))
            return self._apply(operations.hypergeometric(len(expr.ap)), *arguments)
        if expr.func not in operations.FUNCTIONS:
            raise Unsupported(expr.func.__name__)
        return self._apply(operations.FUNCTIONS[expr.func], *map(self._place, expr.args))

    def _product(self, expr: Expr) -> int:
        factors = sympy.Mul.make_args(expr)
        above = [factor for factor in factors if not _is_reciprocal(factor) and factor is not S.NegativeOne]
        place = self._chain(operations.MULTIPLY, above or [S.One])
        for factor in filter(_is_reciprocal, factors):
            place = self._apply(operations.DIVIDE, place, self._power(factor.base, -factor.exp))
        return self._apply(operations.NEGATE, place) if S.NegativeOne in factors else place

    def _power(self, base: Expr, exponent: Expr) -> int:
        place = self._place(base)
        if exponent is S.One:
            return place
        if exponent is S.Half:
            return self._apply(operations.ROOT if sign_of(base) > 0 else operations.DOUBTFUL_ROOT, place)
        if exponent in (3, 4):  # pow is slow, most of all in long double
            square = self._apply(operations.whole_power(2), place)
            if exponent == 4:
                return self._apply(operations.whole_power(2), square)
            return self._apply(operations.MULTIPLY, square, place)
        if exponent.is_Integer and 0 < exponent < 2**31:
            return self._apply(operations.whole_power(int(exponent)), place)
        return self._apply(operations.POWER, place, self._place(exponent))

    def _cases(self, expr: sympy.Piecewise) -> int:
        place = self._new(lambda at: (at.dtype(np.nan), at.dtype(np.nan)))
        for value, case in reversed(expr.args):
            place = self._apply(operations.SELECT, self._place(indicator(case)), self._place(value), place)
        return place


def _is_reciprocal(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Rational and factor.exp.p < 0)


def _rounded(at: Precision, number: Fraction) -> Ball:
    """The nearest number of the type, from two doubles and a power of two."""
    exponent = number.numerator.bit_length() - number.denominator.bit_length()
    scaled = number / Fraction(2) ** exponent
    head = float(scaled)
    value = np.ldexp(at.dtype(head) + at.dtype(float(scaled - Fraction(head))), exponent)
    if np.isfinite(value) and Fraction(*value.as_integer_ratio()) == number:
        return value, None
    return value, abs(value) + at.tiny
