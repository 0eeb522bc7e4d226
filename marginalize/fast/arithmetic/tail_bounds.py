"""Quick bounds on the logarithms of the gamma and beta distribution functions, for interval arithmetic.

SciPy's values serve until they underflow. Beyond that, on the scale on which the law is log-concave, a tail
is below the density over its logarithmic slope, and close to that where the slope changes slowly.
"""

import numpy as np
import scipy.special

from marginalize.fast.arithmetic.extended import Array
from marginalize.fast.arithmetic.intervals import Interval

_UNDERFLOW = 1e-280
_STRAIGHT = 0.01  # the most curvature over squared slope; the tail is then within twice this of its bound


def of_gamma(upper: bool, x: Array, a: Array) -> Interval:
    below, above = scipy.special.gammainc(a, x), scipy.special.gammaincc(a, x)
    terms = [a * np.log(x), -x, -scipy.special.gammaln(a)]
    return _bounds(above, below, terms, x - a, x) if upper else _bounds(below, above, terms, a - x, x)


def of_beta(x: Array, y: Array, a: Array, b: Array) -> Interval:
    """y is 1 - x. Only the smaller of the two is used, as the other may have been rounded."""
    is_small = x < y
    least, first, second = np.minimum(x, y), np.where(is_small, a, b), np.where(is_small, b, a)
    below, above = scipy.special.betainc(first, second, least), scipy.special.betaincc(first, second, least)
    terms = [first * np.log(least), second * np.log1p(-least), -scipy.special.betaln(a, b)]
    slope = np.where(is_small, 1, -1) * (first * (1 - least) - second * least)
    own, rest = np.where(is_small, below, above), np.where(is_small, above, below)
    return _bounds(own, rest, terms, slope, (a + b) * least)


def _bounds(own: Array, rest: Array, terms: list[Array], slope: Array, curvature: Array) -> Interval:
    """From both tails, and the log density's terms and slope out of the first. NaN where they do not tell."""
    plain = np.where(own < 0.5, np.log(own), np.log1p(-rest))
    far, rounding = sum(terms) - np.log(slope), 1e-14 * sum(map(abs, terms))
    far = np.where((curvature < _STRAIGHT * slope * slope) & (rounding < 1e-3 * -far), far, np.nan)
    is_plain = own > _UNDERFLOW
    return np.where(is_plain, plain, far - rounding - 2 * _STRAIGHT), np.where(
        is_plain, plain, far + rounding
    )
