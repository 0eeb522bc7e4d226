"""Each function in generated code, in each language, against mpmath."""

from functools import cache

import numpy as np
import pytest
import sympy
from mpmath import MPContext

from marginalize.codegen.printing import LANGUAGES, source
from marginalize.codegen.printing.program import Routine, Select, call
from marginalize.errors import AccuracyError
from marginalize.symbolic import special
from marginalize.symbolic.building import symbol

mp = MPContext()
mp.dps = 40
RNG = np.random.default_rng(5)
LINE = [(x,) for x in (-30, -3.5, -0.3, 1e-9, 0.7, 12)]
UNIT = [(x,) for x in (-0.99, -1e-9, 0.4)]
POSITIVE = [(x,) for x in (1e-3, 0.5, 3, 150)]


def spread(count, low, high):
    return RNG.choice([-1, 1], count) * 10 ** RNG.uniform(low, high, count)


CASES = {
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), LINE),
    "Phi": (mp.ncdf, LINE),
    "phi": (mp.npdf, LINE),
    "log_Phi": (
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        [*LINE, (-30.1,), (-900,)],
    ),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [*LINE, (800,)]),
    "sign": (mp.sign, [*LINE, (0,)]),
    "Heaviside": (lambda x, tie: tie if x == 0 else int(x > 0), [(-1, 0.5), (0, 0.5), (0, 1), (2, 0)]),
    "Abs": (abs, LINE),
    "Max": (max, [(1, 2, 3), (3, 1, 2)]),
    "Min": (min, [(1, 2, 3), (3, 2, 1)]),
    **{name: (getattr(mp, name), LINE) for name in ("exp", "expm1", "erfc", "sinh", "cosh", "tanh")},
    **{name: (getattr(mp, name), LINE) for name in ("sin", "cos", "tan", "cot", "atan", "asinh")},
    **{name: (getattr(mp, name), UNIT) for name in ("asin", "acos", "atanh", "log1p")},
    **{name: (getattr(mp, name), POSITIVE) for name in ("log", "gamma", "loggamma", "factorial")},
    "erf": (mp.erf, [*LINE, (-1e-200,)]),
    "atan2": (mp.atan2, [(1, -1e9), (1, 1e9)]),
    "beta": (mp.beta, [(0.5, 2), (100, 120)]),
    "binomial": (mp.binomial, [(10, 3), (200, 4), (2.5, 0.5)]),
    "polygamma": (
        lambda n, x: mp.psi(int(n), x),
        [(n, x) for n in (0, 1, 2, 10) for x in (1e-3, 0.6, 4, 1e5)],
    ),
    "besselk": (mp.besselk, [(nu, x) for nu in (0, -0.5, 2.3, 20) for x in (1e-6, 0.1, 3, 500)]),
    "OwenT": (
        lambda h, a: special.owen_t(mp, h, a),
        [(0, 2), (1, 0), (0, 0), (30, 0.5), *zip(spread(30, -6, 1.3), spread(30, -6, 8), strict=True)],
    ),
    "Phi2": (
        lambda h, k, rho: special.bivariate_cdf(mp, h, k, rho),
        [
            *[
                (h, k, rho)
                for h, k in ((0, 0), (1, 1), (-2, -2), (1, -1), (2, -0.5))
                for rho in (-0.999, 0, 1)
            ],
            *[(1, 0.5, -1), (-20, -20, 0.5), (-25, -20, 0.95), (-8, -8, -0.6), (9, -8, -0.9)],
            *zip(spread(30, -3, 0.8), spread(30, -3, 0.8), RNG.uniform(-0.9, 1, 30), strict=True),
        ],
    ),
}


@cache
def table():
    """Rows (which function, three arguments), with the true values."""
    rows, values = [], []
    for which, (truth, points) in enumerate(CASES.values()):
        rows += [(which, *point, 0, 0)[:4] for point in points]
        values += [float(truth(*map(mp.mpf, map(float, point)))) for point in points]
    return rows, values


def test_functions_keep_relative_accuracy(runner):
    arguments = [symbol(name) for name in "abc"]
    value = sympy.S.NaN
    for which, (name, (_, points)) in enumerate(CASES.items()):
        value = Select(sympy.Eq(symbol("which"), which), call(name, *arguments[: len(points[0])]), value)
    rows, values = table()
    found = runner.run(source(Routine(("which", *"abc"), value), LANGUAGES[runner.language], "f"), rows)
    wrong = [
        (list(CASES)[row[0]], row[1:], got, want)
        for row, got, want in zip(rows, found, values, strict=True)
        if not abs(got - want) <= 5e-13 * abs(want)
    ]
    assert not wrong


def test_a_function_that_a_language_lacks_is_refused():
    with pytest.raises(AccuracyError, match="no C code for zeta"):
        source(Routine(("x",), sympy.zeta(symbol("x"))), LANGUAGES["c"], "f")
