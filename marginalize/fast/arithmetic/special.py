"""Special functions on arrays, in float64 or in the wider long double, which SciPy does not cover."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

Array = Any  # an array or a NumPy scalar, of either type

_PI = np.longdouble("3.14159265358979323846264338328")
_STEP = np.longdouble(7) / 16  # the midpoint rule in `_scaled_tail` errs by exp(-(pi/step)**2) = 4e-23
_SQUARES = ((np.arange(16) + np.longdouble(0.5)) * _STEP) ** 2  # the next weight is exp(-52)
# B(2k) / (2k (2k - 1)), the coefficients of Stirling's series; from 16 on, the next term is below 1e-21.
_STIRLING = [
    np.longdouble(p) / q
    for p, q in [
        (1, 12),
        (-1, 360),
        (1, 1260),
        (-1, 1680),
        (1, 1188),
        (-691, 360360),
        (1, 156),
        (-3617, 122400),
    ]
]
STIRLING_FROM = 16
_FIRST_KNOT, _LAST_KNOT, _KNOTS_A_UNIT = -12, 9, 1024  # Phi(9) rounds to 1
_WORTH_KNOTS = 2048  # elements


def is_wide(x: Array) -> bool:
    return bool(x.dtype != np.float64)


def choose(case: Array, a: Array, b: Array) -> Array:
    """`np.where`, giving a scalar for scalars: arithmetic on those is ten times as fast as on 0-d arrays."""
    chosen: Array = np.where(case, a, b)
    return chosen[()]


def _pi(x: Array) -> Array:
    return x.dtype.type(_PI)


def expit(z: Array) -> Array:
    decay = np.exp(-abs(z))
    return np.maximum(decay, z > 0) / (1 + decay)


def softplus(z: Array) -> Array:
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


def logaddexp(a: Array, b: Array) -> Array:
    # fmin turns the NaN of inf - inf into 0.
    return np.maximum(a, b) + np.log1p(np.exp(np.fmin(-abs(a - b), 0)))


def log_softplus(z: Array) -> Array:
    """Below -50, softplus(z) is exp(z) to one part in 1e22."""
    return np.log(softplus(np.maximum(z, -50))) + np.minimum(z + 50, 0)


def log_cloglog(z: Array) -> Array:
    """Below -50, 1 - exp(-exp(z)) is exp(z) to one part in 1e22."""
    rate = np.exp(np.clip(z, -50, 10))
    return choose(z < 0, np.log(-np.expm1(-rate)) + np.minimum(z + 50, 0), np.log1p(-np.exp(-rate)))


def normal_pdf(z: Array) -> Array:
    return np.exp(-z * z / 2) / np.sqrt(2 * _pi(z))


def _scaled_tail(z: Array) -> Array:
    """Phi(-|z|) exp(z**2/2) in long double.

    With x = |z|/sqrt(2), erfc(x) exp(x**2) is the integral of (x/pi) exp(-t**2)/(t**2 + x**2). This is its
    midpoint rule, plus the residue of the pole at ix while that lies nearer than pi/step. All terms are
    positive.
    """
    square = z * z / 2
    x = np.sqrt(square)
    total = sum(weight / (node + square) for node, weight in zip(_SQUARES, np.exp(-_SQUARES), strict=True))
    residue = np.where(x < _PI / _STEP, np.exp(square) / (1 + np.exp(2 * _PI / _STEP * x)), 0)
    return np.where(np.isinf(x), 0, _STEP / _PI * x * total + residue)


def _from_knots(z: Array) -> Array:
    """Phi at the nearest knot, plus the midpoint rule with its first correction over the step d from there.

    The next term is (z d)**5/1920 of the value: under 40 units of roundoff at z = -12, and none near 0.
    This takes half the time of SciPy's function, which branches for each element.
    """
    step = np.clip(z, _FIRST_KNOT, _LAST_KNOT)
    knot = np.rint(step * _KNOTS_A_UNIT)
    value = _knots().take((knot - _FIRST_KNOT * _KNOTS_A_UNIT).astype(np.intp), mode="clip")
    knot *= 1 / _KNOTS_A_UNIT
    middle = step + knot
    middle *= middle
    step -= knot
    area = (middle - 4) * step
    area *= step
    area += 96
    area *= step
    middle *= -1 / 8
    area *= np.exp(middle, out=middle)
    area *= 1 / (96 * np.sqrt(2 * np.pi))
    value += area
    if not z.min() >= _FIRST_KNOT:
        far = z < _FIRST_KNOT
        value[far] = special.ndtr(z[far])
    return value


@lru_cache(maxsize=1)
def _knots() -> Array:
    return special.ndtr(
        np.arange(_FIRST_KNOT * _KNOTS_A_UNIT, _LAST_KNOT * _KNOTS_A_UNIT + 1) / _KNOTS_A_UNIT
    )


def normal_cdf(z: Array) -> Array:
    if not is_wide(z):
        return _from_knots(z) if z.size >= _WORTH_KNOTS else special.ndtr(z)
    tail = _scaled_tail(z) * np.exp(-z * z / 2)
    return choose(z < 0, tail, 1 - tail)


def log_normal_cdf(z: Array) -> Array:
    if not is_wide(z):
        return special.log_ndtr(z)
    scaled = _scaled_tail(z)
    return choose(z < 0, np.log(scaled) - z * z / 2, np.log1p(-scaled * np.exp(-z * z / 2)))


def erf(z: Array) -> Array:
    """In long double: below 1, by the positive series exp(-z**2) sum(2**n z**(2n+1) / (2n+1)!!)."""
    if not is_wide(z):
        return special.erf(z)
    series = 1
    for n in range(22, 0, -1):
        series = 1 + series * (2 * z * z) / (2 * n + 1)
    far = np.sign(z) * (1 - 2 * normal_cdf(-abs(z) * np.sqrt(np.longdouble(2))))
    return choose(abs(z) < 1, 2 / np.sqrt(_PI) * z * np.exp(-z * z) * series, far)


def owen_t(h: Array, a: Array) -> Array:
    """Owen's T with relative accuracy, which SciPy's loses for small a.

    For a <= 1 the defining integrand is even, is negligible past h x = 9.5, and has its poles at +-i, so half
    of a 56-point Gauss rule is exact to 1e-20. For a > 1, T(h, a) + T(a h, 1/a) is (Phi(h) Phi(-a h) +
    Phi(-h) Phi(a h))/2, and the term taken away is the smaller.
    """
    h, sign, a = abs(h), np.sign(a), abs(a)
    height, slope = h * np.maximum(a, 1), np.minimum(a, 1 / a)
    end = np.minimum(slope, 9.5 / height)
    nodes, weights = (part[:28].astype(end.dtype) for part in gauss_legendre(56))
    squares = np.multiply.outer(end * end, nodes * nodes)
    density = squares * (-height * height / 2)[..., None]
    squares += 1
    np.divide(np.exp(density, out=density), squares, out=density)
    value = np.exp(-height * height / 2) * end * (density @ weights) / (2 * _pi(end))
    if (a > 1).any():
        both = normal_cdf(h) * normal_cdf(-height) + normal_cdf(-h) * normal_cdf(height)
        value = np.where(a > 1, both / 2 - value, value)
    return sign * value


def log_gamma(x: Array) -> Array:
    """For x > 0, and else NaN. In long double, Stirling's series after the recurrence has raised x."""
    x = choose(x > 0, x, np.nan)
    if not is_wide(x):
        return special.gammaln(x)
    product = np.ones_like(x)
    for _ in range(STIRLING_FROM):
        low = x < STIRLING_FROM
        product, x = np.where(low, product * x, product), x + low
    series = 0
    for coefficient in reversed(_STIRLING):
        series = series / (x * x) + coefficient
    return (x - 0.5) * np.log(x) - x + np.log(2 * _PI) / 2 + series / x - np.log(product)


def gamma(x: Array) -> Array:
    return np.exp(log_gamma(x)) if is_wide(x) else special.gamma(x)


@lru_cache(maxsize=4)
def gauss_legendre(size: int) -> tuple[Array, Array]:
    """Nodes and weights on (-1, 1) in long double, by Newton's method on the three-term recurrence."""
    x = np.cos(_PI * (np.arange(size) + 0.75) / (size + 0.5))
    for _ in range(6):
        before, value = np.ones_like(x), x
        for n in range(2, size + 1):
            before, value = value, ((2 * n - 1) * x * value - (n - 1) * before) / n
        slope = size * (before - x * value) / ((1 - x) * (1 + x))
        x = x - value / slope
    weights = 1 / ((1 - x) * (1 + x) * slope**2)
    return x, 2 * weights / weights.sum()
