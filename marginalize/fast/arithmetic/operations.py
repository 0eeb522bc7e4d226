"""Each operation in its three readings: a plain value, a ball with its error, and a span over a cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import sympy

from marginalize.fast.arithmetic import balls, intervals, special
from marginalize.fast.arithmetic.balls import DOUBLE, LIBM, Ball, Precision, error_of, small
from marginalize.fast.arithmetic.intervals import Span, Watch
from marginalize.fast.arithmetic.special import Array, choose
from marginalize.fast.expressions import functions
from marginalize.symbolic.functions import OwenT, Phi, expit, expm1, log1p, phi

Bound = Callable[[Array, Array], Array]  # of the argument and the value
_FLUSHED = 1e14  # underflows allowed to Phi: SciPy's returns 0 from about 1e-310 down


@dataclass(frozen=True)
class Operation:
    value: Callable[..., Array]
    ball: Callable[..., Ball]
    span: Callable[..., Span] | None = None  # None: it cannot stand in an integrand


def _hyperbolic(x: Array, value: Array) -> Array:
    """C libraries build these from other functions, and err by up to three ulp."""
    return 2 * LIBM * abs(value)


def _ball(
    function: Callable[[Array], Array],
    slope: Bound,
    own: Bound | None = None,
    room: Callable[[Array], Array] | None = None,
) -> Callable[[Precision, Ball], Ball]:
    """`slope` bounds |f'| near the argument, `own` is the function's own error, and `room` is the distance
    from the argument to the nearest singularity, if there is one."""

    def ball(at: Precision, a: Ball) -> Ball:
        x, moved = a
        value = function(x)
        error = LIBM * abs(value) if own is None else own(x, value)
        error += at.tiny
        if moved is not None:
            moved = small(at, moved, x) if room is None else moved + 0 * small(at, moved / room(x))
            error += slope(x, value) * moved
        return value, error

    return ball


def _rising(
    function: Callable[[Array], Array],
    slope: Bound,
    own: Bound | None = None,
    positive: bool = False,
    flat_from: float = intervals.SATURATED,
) -> Operation:
    """An increasing function that is smooth on the whole line. A `positive` one may underflow to zero."""

    def span(watch: Watch, a: Span) -> Span:
        watch.smooth(a, flat_from)
        low, high = intervals.increasing(function, a)
        return low, (np.maximum(high, np.finfo(high.dtype).smallest_normal) if positive else high)

    return Operation(function, _ball(function, slope, own), span)


def _even(function: Callable[[Array], Array], slope: Bound, own: Bound | None = None) -> Operation:
    """An even function, monotone on each side."""

    def span(watch: Watch, a: Span) -> Span:
        watch.smooth(a)
        ends = tuple(map(function, intervals.magnitude(a)))
        return intervals.increasing(np.positive, (np.minimum(*ends), np.maximum(*ends)))

    return Operation(function, _ball(function, slope, own), span)


def _within_one(function: Callable[[Array], Array], slope: Bound, own: Bound | None = None) -> Operation:
    """A monotone function on (-1, 1)."""

    def span(watch: Watch, a: Span) -> Span:
        near, far = intervals.magnitude(a)
        watch.singular((1 - far, 1 - near))
        ends = tuple(map(function, a))
        return np.minimum(*ends), np.maximum(*ends)

    return Operation(function, _ball(function, slope, own, room=lambda x: 1 - abs(x)), span)


def _wave(function: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Operation:
    def ball(at: Precision, a: Ball) -> Ball:
        value = function(a[0])
        return value, LIBM * abs(value) + error_of(a)

    return Operation(function, ball, partial(intervals.wave, function=function, slope=slope))


def _in_double(operation: Operation) -> Operation:
    """An operation that SciPy has in float64 only: wider arguments are rounded, and the error says so."""

    def ball(at: Precision, *arguments: Ball) -> Ball:
        if at.dtype is np.float64:
            return operation.ball(at, *arguments)
        gain = at.unit / DOUBLE.unit
        rounded = [(np.float64(a[0]), np.float64(error_of(a) * gain + abs(a[0]))) for a in arguments]
        value, error = operation.ball(DOUBLE, *rounded)
        return at.dtype(value), at.dtype(error) / gain

    def span(watch: Watch, a: Span) -> Span:
        assert operation.span
        return operation.span(watch, (np.float64(a[0]), np.float64(a[1])))

    return Operation(operation.value, ball, operation.span and span)


def _normal_cdf(at: Precision, a: Ball) -> Ball:
    """phi/Phi is below 1 + max(-z, 0). Rounding z**2/2 and z/sqrt(2) acts as an error of 3|z| in z."""
    z, moved = a
    value = special.normal_cdf(z)
    hazard = 1 - z
    hazard = np.maximum(hazard, 1) if z.ndim else max(hazard, 1.0)
    error = 3 * hazard
    if moved is not None:
        error += small(at, moved, z)
    error *= hazard
    error += 8
    error *= value
    error += _FLUSHED * at.tiny
    return value, error


def _log_normal_slope(z: Array, value: Array) -> Array:
    return (1 + abs(z)) * np.minimum(1, 2 * abs(value))


def _log_normal_error(z: Array, value: Array) -> Array:
    return abs(value) * (12 + 3 * np.maximum(z, 0) ** 2) + _FLUSHED * 2 * np.finfo(z.dtype).smallest_normal


def _digamma_bound(x: Array) -> Array:
    return abs(np.log(abs(x))) + 1 / _from_pole(x) + 4 * (x < 0)


def _from_pole(x: Array) -> Array:
    return choose(x > 0, x, abs(x - np.rint(x)))


def _log_gamma_error(x: Array, value: Array) -> Array:
    # In long double a small argument is first raised to 16, where the terms that cancel reach 45.
    return 6 * abs(value) + (250 if special.is_wide(x) else 6)


def _gamma_error(x: Array, value: Array) -> Array:
    return abs(value) * (_log_gamma_error(x, np.log(value)) if special.is_wide(x) else 20 + abs(x))


def _log_gamma_span(watch: Watch, a: Span) -> Span:
    """Log-gamma is convex, with its minimum at 1.4616."""
    watch.singular(a)
    lowest = special.log_gamma(np.clip(1.4616321449683623, *a))
    return lowest, np.maximum(*map(special.log_gamma, a))


def _polygamma(at: Precision, order: Ball, a: Ball) -> Ball:
    """For x > 0 and a whole order n, where the slope is at most (n + 1)/x times 1 + |value|."""
    n, x = order[0], np.where((a[0] > 0) & (order[0] == np.rint(order[0])), a[0], np.nan)
    value = scipy.special.polygamma(n, x)[()]
    return value, (abs(value) + (n == 0)) * (n + 2) * (8 + balls.relative(at, a))


def _zeta(at: Precision, s: Ball, a: Ball | None = None) -> Ball:
    """For s > 1 and a > 0, where all the terms are positive."""
    a = a or (np.float64(1), None)
    value = scipy.special.zeta(np.where(s[0] > 1, s[0], np.nan), np.where(a[0] > 0, a[0], np.nan))
    spread = error_of(s) * (1 / (s[0] - 1) + abs(np.log(a[0])) + 1) + s[0] * (balls.relative(at, a) + 2)
    return value, value * (small(at, spread) + 16) + at.tiny


def _owen(at: Precision, h: Ball, a: Ball) -> Ball:
    """|dT/dh| is at most (|h| + 2)|T|, and |dT/da| at most |T/a|."""
    value = special.owen_t(h[0], a[0])
    spread = (abs(h[0]) + 2) * (error_of(h) + 4 * abs(h[0])) + balls.relative(at, a)
    return value, abs(value) * (small(at, spread) + 20) + _FLUSHED * at.tiny


def _log1p_span(watch: Watch, a: Span) -> Span:
    watch.singular((1 + a[0], 1 + a[1]))
    return np.log1p(a[0]), np.log1p(a[1])


def _log_add(at: Precision, a: Ball, b: Ball) -> Ball:
    """Each argument's error counts by its weight in the sum, taken at the most that the errors allow."""
    value = special.logaddexp(a[0], b[0])
    slack = at.unit * (error_of(a) + error_of(b)) - value
    error = abs(value) + 2 * LIBM * np.exp(-abs(a[0] - b[0]) / 2)
    for x in (a, b):
        error += np.exp(np.minimum(x[0] + slack, 0)) * error_of(x)
    return value, error


def _share(at: Precision, part: Ball, whole: Ball) -> Ball:
    return _EXP.ball(at, balls.add(at, part, balls.negate(at, whole)))


def _share_span(watch: Watch, part: Span, whole: Span) -> Span:
    return np.exp(np.fmax(part[0] - whole[1], -np.inf)), np.exp(np.fmin(part[1] - whole[0], 0))


def _extreme(pick: Callable[[Array, Array], Array]) -> Operation:
    return Operation(
        pick, partial(balls.extreme, pick=pick), partial(intervals.joined, join=pick, sharp=True)
    )


def from_ball(ball: Callable[..., Ball], span: Callable[..., Span] | None = None) -> Operation:
    return Operation(lambda *values: ball(DOUBLE, *((x, None) for x in values))[0], ball, span)


def whole_power(n: int) -> Operation:
    ball = balls.square if n == 2 else partial(balls.whole_power, n=n)
    return Operation(lambda x: x**n, ball, partial(intervals.whole_power, n=n))


def hypergeometric(uppers: int) -> Operation:
    return from_ball(lambda at, z, *rest: balls.series(at, rest[:uppers], rest[uppers:], z))


def _root_span(watch: Watch, a: Span) -> Span:
    watch.singular(a)
    return np.sqrt(a[0]), np.sqrt(a[1])


def _doubtful_root(at: Precision, a: Ball) -> Ball:
    value, error = balls.root(at, a)
    return value, choose(balls.is_signed(at, a), error, np.nan)


NEGATE = Operation(np.negative, balls.negate, intervals.negate)
ADD = Operation(np.add, balls.add, intervals.add)
MULTIPLY = Operation(np.multiply, balls.multiply, intervals.multiply)
DIVIDE = Operation(np.divide, balls.divide, intervals.divide)
POWER = Operation(np.power, balls.power, intervals.power)
ROOT = Operation(np.sqrt, balls.root, _root_span)  # of what its form shows to be nonnegative
DOUBTFUL_ROOT = Operation(np.sqrt, _doubtful_root, _root_span)
SELECT = Operation(lambda case, a, b: np.where(case > 0.5, a, b), balls.select)

_EXP = _rising(np.exp, lambda z, v: v, positive=True)

FUNCTIONS: dict[Any, Operation] = {
    sympy.exp: _EXP,
    functions.plain_exp: _EXP,
    expm1: _rising(np.expm1, lambda z, v: np.exp(z)),
    expit: _rising(special.expit, lambda z, v: v * (1 - v), lambda z, v: 6 * v, positive=True),
    functions.softplus: _rising(special.softplus, lambda z, v: np.minimum(v, 1), lambda z, v: 5 * v, True),
    functions.log_softplus: _rising(special.log_softplus, lambda z, v: 1, lambda z, v: 3 * abs(v) + 5),
    functions.log_cloglog: _rising(
        special.log_cloglog,
        lambda z, v: np.minimum(1, abs(v) * (1 + np.exp(np.minimum(z, 10)))),
        lambda z, v: abs(v) * (6 + LIBM * np.exp(np.minimum(z, 10))),
    ),
    functions.log_Phi: _rising(special.log_normal_cdf, _log_normal_slope, _log_normal_error),
    Phi: Operation(special.normal_cdf, _normal_cdf, _rising(special.normal_cdf, max, positive=True).span),
    phi: _even(special.normal_pdf, lambda z, v: v * (abs(z) + 1e-6), lambda z, v: v * (6 + z * z)),
    sympy.erf: _rising(special.erf, lambda z, v: 1.2 * np.exp(-z * z), lambda z, v: 10 * abs(v)),
    sympy.tanh: _rising(np.tanh, lambda z, v: 1 - v * v, _hyperbolic),
    sympy.sinh: _rising(np.sinh, lambda z, v: 1 + abs(v), _hyperbolic),
    sympy.cosh: _even(np.cosh, lambda z, v: v, _hyperbolic),
    sympy.asinh: _rising(np.arcsinh, lambda z, v: 1 / np.hypot(1, z), _hyperbolic),
    sympy.atan: _rising(np.arctan, lambda z, v: 1 / (1 + z * z), flat_from=np.inf),
    sympy.sin: _wave(np.sin, np.cos),
    sympy.cos: _wave(np.cos, lambda z: -np.sin(z)),
    sympy.asin: _within_one(np.arcsin, lambda z, v: ((1 - z) * (1 + z)) ** -0.5),
    sympy.acos: _within_one(np.arccos, lambda z, v: ((1 - z) * (1 + z)) ** -0.5),
    sympy.atanh: _within_one(np.arctanh, lambda z, v: 1 / ((1 - z) * (1 + z)), _hyperbolic),
    sympy.erfinv: _in_double(
        _within_one(scipy.special.erfinv, lambda z, v: np.exp(v * v), lambda z, v: 10 * abs(v))
    ),
    sympy.log: Operation(np.log, balls.logarithm, intervals.logarithm),
    log1p: Operation(np.log1p, _ball(np.log1p, lambda z, v: 1 / (1 + z), room=lambda z: 1 + z), _log1p_span),
    functions.atan2: Operation(np.arctan2, balls.angle, intervals.angle),
    functions.logaddexp: Operation(
        special.logaddexp, _log_add, partial(intervals.joined, join=special.logaddexp, sharp=False)
    ),
    functions.log_size: from_ball(
        lambda at, a: balls.logarithm(at, (abs(a[0]), a[1])),
        lambda watch, a: tuple(np.log(x) for x in intervals.magnitude(a)),
    ),
    functions.exact: from_ball(lambda at, a: (a[0], None), lambda watch, a: a),
    functions.opaque: from_ball(lambda at, a: a, lambda watch, a: a),
    functions.share: from_ball(_share, _share_span),
    functions.clamped: from_ball(balls.clamp, lambda watch, a: (np.maximum(a[0], 0), np.maximum(a[1], 0))),
    sympy.Abs: Operation(np.abs, lambda at, a: (abs(a[0]), a[1]), intervals.absolute),
    sympy.Heaviside: Operation(np.heaviside, balls.step, intervals.step),
    sympy.Max: _extreme(np.maximum),
    sympy.Min: _extreme(np.minimum),
    sympy.gamma: Operation(
        special.gamma,
        _ball(special.gamma, lambda x, v: abs(v) * _digamma_bound(x), _gamma_error, _from_pole),
        lambda watch, a: intervals.increasing(np.exp, _log_gamma_span(watch, a)),
    ),
    sympy.loggamma: Operation(
        special.log_gamma,
        _ball(special.log_gamma, lambda x, v: _digamma_bound(x), _log_gamma_error, _from_pole),
        _log_gamma_span,
    ),
    sympy.polygamma: _in_double(from_ball(_polygamma)),
    sympy.zeta: _in_double(from_ball(_zeta)),
    OwenT: Operation(special.owen_t, _owen),
}
