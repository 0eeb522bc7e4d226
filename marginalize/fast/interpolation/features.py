"""Whether an integral may have a feature so narrow that it could lie between the nodes of an interpolant.

An integrand's first two parameters are the location and the scale of its predictor.
"""

from collections.abc import Callable, Sequence

import numpy as np
from sympy import Dummy, Expr, Symbol

from marginalize.fast.arithmetic.balls import DOUBLE
from marginalize.fast.arithmetic.intervals import Span, magnitude
from marginalize.fast.arithmetic.special import Array
from marginalize.fast.quadrature.integrand import Integrand, Survey, T
from marginalize.symbolic.functions import phi

_SURVEYED = 512  # how far from zero the predictor is searched
_WIDTH = 0.5  # of the narrowest panels
_PARTS = 16  # what is smooth on this share of a panel still shows at the panel's nodes
_FAINT = 100  # this far below the top in the logarithm lies a tail, as of exp(-exp(z)), and no peak
# Almost no spread. At exactly zero, a factor such as T would hide the size of the rest.
_T, _SCALE = np.float64(0.25), np.float64(2.0**-20)


def is_normal_convolution(body: Expr, location: Symbol, scale: Symbol) -> bool:
    """Whether T stands only in the predictor, a normal density and a polynomial. The integral then has no
    feature in the location that is narrower than the scale."""
    return bool((body / phi(T)).xreplace({location: Dummy(real=True) - scale * T}).is_polynomial(T))


def is_smooth(integrand: Integrand, location: Span, further: Sequence[Span]) -> Array:
    """Where no function in the integrand varies too fast across a span, with no effect to smooth it."""
    return ~_has_feature(_unspread(integrand, location, further), -np.inf)


def clear_spans(integrand: Integrand, further: Sequence[Span]) -> Callable[[Span], Array]:
    """Tells which spans of the location are out of reach of every kink, step and narrow peak.

    The effect may carry a feature anywhere, so one that is not faint leaves no span clear.
    """
    starts = np.arange(-_SURVEYED, _SURVEYED, _WIDTH)
    found = _unspread(integrand, (starts, starts + _WIDTH), further)
    faint = min(np.max(found.floor), 0) - _FAINT
    # Interval bounds are loose, so doubtful cells are looked at in parts. These overlap, to hold each kink.
    step = _WIDTH / _PARTS
    doubtful = starts[np.broadcast_to(_has_feature(found, -np.inf), starts.shape)]
    if len(places := np.add.outer(doubtful, step * np.arange(_PARTS)).ravel()):
        found = _unspread(integrand, (places, places + 1.01 * step), further)
        places = places[np.broadcast_to(_has_feature(found, -np.inf), places.shape)]
    reach = -1 if _has_feature(found, faint).any() else _SURVEYED

    def is_clear(location: Span) -> Array:
        first, last = np.searchsorted(places, location[0] - step), np.searchsorted(places, location[1])
        return (first == last) & (magnitude(location)[1] <= reach)

    return is_clear


def fits_a_box(integrand: Integrand, parameters: Sequence[Span]) -> bool:
    """Whether an interpolant over these spans of all the parameters would see every feature."""
    location, _, *further = parameters
    middle = [((low + high) / 2,) * 2 for low, high in further]
    return bool(is_smooth(integrand, location, further) and clear_spans(integrand, middle)(location))


def _unspread(integrand: Integrand, location: Span, further: Sequence[Span]) -> Survey:
    return integrand.survey(DOUBLE, (_T, _T), [location, (_SCALE, _SCALE), *further])


def _has_feature(found: Survey, faint: float) -> Array:
    return (found.rough & ~(found.ceiling < faint)) | (found.steep > faint)
