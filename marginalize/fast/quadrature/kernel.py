"""An integral as a function of its parameters: an operation that a tape can hold."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from sympy import AtomicExpr, Dummy, Expr, Function, Symbol, Tuple

from marginalize.fast.arithmetic import balls
from marginalize.fast.arithmetic.balls import DOUBLE, TABULATED, Ball, Precision, error_of, flattened, take
from marginalize.fast.arithmetic.intervals import Span, Watch
from marginalize.fast.arithmetic.operations import Operation
from marginalize.fast.arithmetic.special import Array, choose
from marginalize.fast.expressions.functions import sign_of
from marginalize.fast.interpolation import boxes
from marginalize.fast.interpolation.features import clear_spans, fits_a_box, is_normal_convolution, is_smooth
from marginalize.fast.interpolation.tables import Table
from marginalize.fast.quadrature.gauss_legendre import integrate
from marginalize.fast.quadrature.integrand import MODERATE_BITS, Integrand, T
from marginalize.fast.quadrature.mesh import enclose

LOCATION, SCALE = Dummy("location", real=True), Dummy("scale", real=True)
_CANCELLED = 100  # the relative error of a scale, in units, from which it counts as cancelled
_TABLES = 4  # kept for each kernel: one for each set of values of the further parameters
_WORTH_A_TABLE = 4096  # points that share the further parameters


class Kernel(AtomicExpr):
    """The integral of `body` over T between constant `limits`.

    Its parameters are LOCATION, SCALE and then the `further` ones. If it is `even` in SCALE, the square is
    passed instead: a variance near zero has a small error, and its root has not.
    """

    is_number = False
    is_commutative = True

    def __new__(cls, body: Expr, limits: Tuple, further: Tuple) -> "Kernel":
        self: Kernel = super().__new__(cls)
        return self

    def __init__(self, body: Expr, limits: Tuple, further: Tuple) -> None:
        self._content = body, limits, further
        self._limits = float(limits[0]), float(limits[1])
        self._integrand = Integrand(body, [LOCATION, SCALE, *further], all(map(math.isfinite, self._limits)))
        self._table: Callable[[tuple[Ball, ...]], Table] = lru_cache(maxsize=_TABLES)(self._new_table)
        self._is_tabulated = body.has(SCALE)
        self._is_smoothed = self._is_tabulated and is_normal_convolution(body, LOCATION, SCALE)
        self.dimensions = self._integrand.dimensions
        self.sign = sign_of(body)
        self.even = limits[0] == -limits[1] and body.xreplace({T: -T, SCALE: -SCALE}) == body

    def _hashable_content(self) -> tuple[Any, ...]:
        return self._content

    def _sympystr(self, printer: Any) -> str:
        return f"Kernel({printer._print(self._content[0])})"

    def operation(self, log: bool) -> Operation:
        ball = partial(self._ball, log)
        return Operation(
            lambda *values: ball(TABULATED, *((value, None) for value in values))[0],
            ball,
            self._log_span if log else self._span,
        )

    def _ball(self, log: bool, at: Precision, *parameters: Ball) -> Ball:
        tabulated = at.tables and self._is_tabulated and not log
        is_plain = len(parameters) == 2 and not self._integrand.is_costly
        if tabulated and is_plain and parameters[0][0].size == parameters[1][0].size == 1:
            shape = (1,) * max(value.ndim for value, _ in parameters)
            if found := self._table(()).at_point(
                *(flattened(ball, ()) for ball in parameters) if shape else parameters
            ):
                return (found[0].reshape(shape), np.reshape(found[1], shape)) if shape else found
        shape = np.broadcast_shapes(*(value.shape for value, _ in parameters))
        size, flat = math.prod(shape), [flattened(ball, shape) for ball in parameters]
        (location, moved), spread, *further = flat
        shared = is_plain or (size >= _WORTH_A_TABLE and not any(value.ndim for value, _ in further))
        if tabulated and shared and size > 1:
            values, errors = self._table(tuple(further))((np.broadcast_to(location, size), moved), spread)
        else:
            values, errors = np.full((2, size), np.nan, at.dtype)
        rest = np.flatnonzero(np.isnan(errors))
        if tabulated and len(rest) >= boxes.WORTH_A_BOX:
            sample, fits = partial(self._directly, at, log=False), partial(fits_a_box, self._integrand)
            values[rest], errors[rest] = boxes.interpolate(sample, fits, take(flat, rest), len(rest), at.aim)
            rest = rest[np.isnan(errors[rest])]
        if len(rest):
            values[rest], errors[rest] = self._directly(at, take(flat, rest), len(rest), log)
        return values.reshape(shape)[()], errors.reshape(shape)[()]

    def _directly(
        self, at: Precision, parameters: Sequence[Ball], size: int, log: bool
    ) -> tuple[Array, Array]:
        location, spread, *further = parameters
        at = TABULATED if at.inner_tables else at
        if not self.even:
            return integrate(self._integrand, self._limits, at, parameters, size, log)
        scale, moved = balls.root(at, spread)
        # The root of a variance that has cancelled is far less certain than the integral is. So the integral
        # is also taken at the top of the variance's range; a root changes at most 2.5 times as much below.
        cancelled = moved > _CANCELLED * scale
        parameters = [location, (scale, choose(cancelled, scale, moved)), *further]
        values, errors = integrate(self._integrand, self._limits, at, parameters, size, log)
        if len(some := np.flatnonzero(np.broadcast_to(cancelled, size))):
            top = np.sqrt(spread[0] + at.unit * error_of(spread) + 4.0 ** (1 - MODERATE_BITS))
            raised = take([location, (top, None), *further], some)
            other, other_errors = integrate(self._integrand, self._limits, at, raised, len(some), log)
            errors[some] += 2.5 * abs(other - values[some]) / at.unit + other_errors
        return values, errors

    def _new_table(self, further: tuple[Ball, ...]) -> Table:
        def sample(location: Array, scale: Array) -> tuple[Array, Array]:
            parameters = [(location, None), (scale, None), *further]
            return integrate(self._integrand, self._limits, DOUBLE, parameters, len(location))

        fixed = [(value, value) for value, _ in further]
        is_clear = None if self._is_smoothed else clear_spans(self._integrand, fixed)

        def is_resolved(location: Span, has_spread: Array) -> Array:
            found = has_spread | is_smooth(self._integrand, location, fixed)
            return found & is_clear(location) if is_clear else found

        # A function of the location alone, as in a variance about the centre, is not smoothed by the scale.
        narrow = any(part.has(LOCATION) and not part.has(T) for part in self._content[0].atoms(Function))
        return Table(sample, is_resolved, self.even, self._integrand.is_costly, narrow)

    def _log_span(self, watch: Watch, location: Span, spread: Span, *further: Span) -> Span:
        scale = (np.sqrt(spread[0]), np.sqrt(spread[1])) if self.even else spread
        return enclose(self._integrand, self._limits, watch, [location, scale, *further])

    def _span(self, watch: Watch, *parameters: Span) -> Span:
        floor, ceiling = map(np.exp, self._log_span(watch, *parameters))
        return (floor if self.sign > 0 else -ceiling), (-floor if self.sign < 0 else ceiling)


@lru_cache(maxsize=64)
def kernel_of(body: Expr, limits: Tuple, further: Tuple) -> Kernel:
    """Equal integrals share one kernel, and so its tables, whichever formula they stand in."""
    return Kernel(body, limits, further)


@lru_cache(maxsize=256)
def parameter(index: int, nonnegative: bool) -> Symbol:
    return Dummy(f"p{index}", nonnegative=True) if nonnegative else Dummy(f"p{index}", real=True)
