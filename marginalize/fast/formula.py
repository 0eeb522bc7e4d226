"""An expression in several forms and precisions, tried in turn until its error bound is small enough."""

import math
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

import numpy as np
import sympy
from sympy import Basic, Expr, Symbol

from marginalize.fast.arithmetic.balls import (
    DOUBLE,
    NESTED,
    TABULATED,
    WIDE,
    Ball,
    Precision,
    converted,
    error_of,
    flattened,
    take,
)
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.arithmetic.transcendental import careful, quick
from marginalize.fast.expressions.functions import Lifted, Unsupported
from marginalize.fast.expressions.logarithms import logarithm, split
from marginalize.fast.expressions.lowering import lower
from marginalize.fast.expressions.rewriting import bottom_up, centre_joint, complement, stable
from marginalize.fast.expressions.tape import Tape
from marginalize.symbolic.building import locked, symbol
from marginalize.symbolic.functions import OwenT, Phi2, log1p
from marginalize.symbolic.nodes.expectation import Expectation

Attempt = tuple[Precision, Callable[[], Tape | None]]
SMALLEST = math.ulp(0.0)
_INNER_TOLERANCE = 40  # for a part of a larger formula, as a multiple of the error that interpolation seeks


class Formula:
    """`expr`, or its logarithm, as a function of `names`. Those in `signed` are known not to be negative."""

    def __init__(self, expr: Expr, names: Sequence[str], signed: Collection[str], log: bool = False) -> None:
        bound = {effect.name for node in expr.atoms(Expectation) for effect in node.effects}
        signed = set(signed) - bound
        hoped = _hoped_positive(expr).intersection(names) - signed - bound
        self._hoped = [index for index, name in enumerate(names) if name in hoped]
        self._attempts = _attempts(expr, names, signed, log)
        self._if_positive = _attempts(expr, names, signed | hoped, log) if hoped else self._attempts

    def attempts(self, inputs: Sequence[Ball]) -> list[Attempt]:
        """The forms to try at these inputs, cheapest first."""
        has_negative = self._hoped and any((inputs[index][0] < 0).any() for index in self._hoped)
        return self._attempts if has_negative else self._if_positive

    def ball(self, at: Precision, inputs: Sequence[Ball], floor: Callable[[Array], Array]) -> Ball:
        """The best that is found from the precision `at` on, for use in a larger formula.

        `floor(values)` is a size against which errors are judged where the value itself is smaller.
        """
        shape = np.broadcast_shapes(*(value.shape for value, _ in inputs))
        (_, first), *later = [(own, tape) for own, tape in self.attempts(inputs) if own.care >= at.care]
        value, error = (
            np.array(np.broadcast_to(part, shape), at.dtype) for part in judge(at, first(), inputs)[:2]
        )
        allowed = _INNER_TOLERANCE * at.aim * np.fmax(abs(value), floor(value)) + 8 * at.tiny
        rest = np.flatnonzero(~((error <= allowed) & np.isfinite(error)))
        for own, tape in later:
            if not len(rest):
                break
            some = take([flattened(ball, shape) for ball in inputs], rest)
            found = judge(own, tape(), [converted(ball, at, own) for ball in some])[:2]
            new, bound = (np.broadcast_to(part, len(rest)) for part in converted(found, own, at))
            better = bound < np.fmin(error.flat[rest], np.inf)
            value.flat[rest[better]], error.flat[rest[better]] = new[better], bound[better]
            allowed = _INNER_TOLERANCE * at.aim * np.fmax(abs(value), floor(value)) + 8 * at.tiny
            rest = rest[~((error <= allowed) & np.isfinite(error)).flat[rest]]
        return value[()], error[()]


def renamed(part: Basic, signed: Collection[str] = ()) -> Basic:
    """One symbol for each name."""
    own = (free for free in part.atoms(Symbol) if not isinstance(free, Lifted))
    return part.xreplace({free: input_symbol(free.name, signed) for free in own})


def input_symbol(name: str, signed: Collection[str]) -> Symbol:
    return Symbol(name, nonnegative=True) if name in signed else symbol(name)


def _hoped_positive(expr: Expr) -> set[str]:
    """The divisors and arguments of logarithms in integrands. Stable forms need to know their sign."""
    parts = (part for node in expr.atoms(Expectation) for part in node.integrand.atoms(sympy.Pow, sympy.log))
    return {
        part.args[0].name
        for part in parts
        if part.args[0].is_Symbol and not (part.is_Pow and part.exp.is_Integer and part.exp.p > 0)
    }


def _attempts(expr: Expr, names: Sequence[str], signed: set[str], log: bool) -> list[Attempt]:
    """Each form is compiled when a point first needs it. One with two outputs is rest * exp(exponent)."""

    def lazily(outputs: Callable[[], Sequence[Expr]]) -> Callable[[], Tape | None]:
        @cache
        @locked
        def tape() -> Tape | None:
            try:
                return Tape([input_symbol(name, signed) for name in names], outputs())
            except (Unsupported, ValueError, TypeError):  # SymPy will not order what it sees is not real
                return None

        return tape

    def near_one() -> list[Expr]:
        other = complement(form())
        return [log1p(-lower(quick(stable(1 - form()) if other is None else other)))]

    def partly_centred() -> list[Expr]:
        return [lower(quick(bottom_up(form(), partial(centre_joint, innermost=False))))]

    form = cache(lambda: stable(renamed(expr, signed)))
    fast, slow = cache(lambda: lower(quick(form()))), cache(lambda: lower(careful(form())))
    if log:
        direct, scaled = lazily(lambda: [logarithm(fast())]), lazily(lambda: [logarithm(slow(), closed=True)])
        whole, upper = lazily(lambda: [sympy.log(slow(), evaluate=False)]), lazily(near_one)
        return [
            (TABULATED, direct),
            (TABULATED, upper),
            (DOUBLE, scaled),
            (WIDE, scaled),
            (WIDE, upper),
            (WIDE, whole),
        ]
    whole = lazily(lambda: [slow()])
    second = [(DOUBLE, whole)] if expr.has(Expectation, OwenT, Phi2, Lifted) else []
    if any(len(node.effects) > 1 for node in expr.atoms(Expectation)):
        second.insert(0, (NESTED, lazily(partly_centred)))
    return [
        (TABULATED, lazily(lambda: [fast()])),
        *second,
        (WIDE, whole),
        (WIDE, lazily(lambda: split(slow(), closed=True))),
    ]


def judge(
    at: Precision, tape: Tape | None, inputs: Sequence[Ball], rtol: float = 1
) -> tuple[Array, Array, Array]:
    """The values of a tape, their errors, and where they are accurate."""
    if tape is None:
        return at.dtype(np.nan), at.dtype(np.nan), np.False_
    found = tape.balls(at, inputs)
    if len(found) == 2:
        return _join(at, found[0], found[1], rtol)
    value, error = found[0][0], error_of(found[0])
    return value, error, is_accurate(at, value, error, rtol)


def is_accurate(at: Precision, value: Array, error: Array, rtol: float) -> Array:
    """Within the tolerance or four of the smallest doubles. Never where value or error is not finite."""
    excess = error * (at.unit / rtol)
    excess -= abs(value)
    return excess <= 4 * SMALLEST / rtol


def _join(at: Precision, rest: Ball, exponent: Ball, rtol: float) -> tuple[Array, Array, Array]:
    """rest * exp(exponent), whose size may be beyond any number type: it is then infinite or zero."""
    spread, moved = at.unit * error_of(rest), at.unit * error_of(exponent)
    value = rest[0] * np.exp(exponent[0])
    error = abs(value) * (error_of(rest) / abs(rest[0]) + error_of(exponent) + 4)
    error = np.where(moved < 1e-3, error + at.tiny * (1 + abs(rest[0])), np.nan)
    overflows = np.log(abs(rest[0]) - spread) + exponent[0] - moved > math.log(sys.float_info.max) + 1e-9
    underflows = np.log(abs(rest[0]) + spread) + exponent[0] + moved < math.log(SMALLEST) - 1
    value = np.where(overflows, rest[0] * np.inf, np.where(underflows, 0, value))
    error = np.where(overflows, np.inf, np.where(underflows, DOUBLE.tiny * DOUBLE.unit / at.unit, error))
    return value, error, overflows | underflows | is_accurate(at, value, error, rtol)
