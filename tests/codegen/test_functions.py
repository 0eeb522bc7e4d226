"""Each function in generated code, in each language, against mpmath."""

from functools import cache

import numpy as np
import pytest
import sympy
from mpmath import MPContext

from marginalize.codegen.computed_forms import expanded
from marginalize.codegen.printing import LANGUAGES, source
from marginalize.codegen.rounding import Rounding
from marginalize.codegen.routine import Routine, Select, call
from marginalize.codegen.slopes import UNIT
from marginalize.errors import AccuracyError
from marginalize.symbolic import special
from marginalize.symbolic.building import symbol
from marginalize.symbolic.functions import FUNCTIONS

mp = MPContext()
mp.dps = 40
RNG = np.random.default_rng(5)
LINE = [(x,) for x in (-30, -3.5, -0.3, 1e-9, 0.7, 12)]
WITHIN_ONE = [(x,) for x in (-0.99, -1e-9, 0.4)]
POSITIVE = [(x,) for x in (1e-3, 0.5, 3, 150)]


def spread(count, low, high):
    return RNG.choice([-1, 1], count) * 10 ** RNG.uniform(low, high, count)


def gamma_tail(x, a, *ends):
    return mp.gammainc(a, *ends, regularized=True) if a > 0 else mp.nan


def beta_cdf(x, a, b):
    return mp.betainc(a, b, 0, min(max(x, 0), 1), regularized=True) if min(a, b) > 0 else mp.nan


def t_cdf(x, df):
    tail = beta_cdf(df / (df + x**2), df / 2, mp.mpf(0.5)) / 2
    return tail if x < 0 else 1 - tail


TAILS = [(x, a) for x in (-1, 1e-3, 2, 300) for a in (0.01, 1, 50)]
LACKING = {"c": ("erfinv", "pbeta", "pt")}
CASES = {
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), LINE),
    "Phi": (mp.ncdf, LINE),
    "phi": (mp.npdf, LINE),
    "log_Phi": (
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        [*LINE, (-30.1,), (-900,)],
    ),
    "mills": (lambda x: mp.ncdf(-x) / mp.npdf(x), [(6,), (7.5,), (38,), (1e4,)]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [*LINE, (800,)]),
    "sign": (mp.sign, [*LINE, (0,)]),
    "Heaviside": (lambda x, tie: tie if x == 0 else int(x > 0), [(-1, 0.5), (0, 0.5), (0, 1), (2, 0)]),
    "Abs": (abs, LINE),
    "Max": (max, [(1, 2, 3), (3, 1, 2)]),
    "Min": (min, [(1, 2, 3), (3, 2, 1)]),
    **{name: (getattr(mp, name), LINE) for name in ("exp", "expm1", "erfc", "sinh", "cosh", "tanh")},
    **{name: (getattr(mp, name), LINE) for name in ("sin", "cos", "tan", "cot", "atan", "asinh")},
    **{name: (getattr(mp, name), WITHIN_ONE) for name in ("asin", "acos", "atanh", "log1p")},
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
    "qnorm": (lambda p: special.normal_quantile(mp, p), [(p,) for p in (1e-300, 1e-9, 0.3, 0.975)]),
    "pgamma": (lambda x, a: gamma_tail(x, a, 0, max(x, 0)), TAILS),
    "upper_pgamma": (lambda x, a: gamma_tail(x, a, max(x, 0), mp.inf), TAILS),
    "uppergamma": (
        lambda a, x: mp.gammainc(a, x) if x > 0 else mp.nan,
        [(a, x) for a in (-2.5, 0, 0.3, 40) for x in (1e-9, 1, 200)],
    ),
    "E1": (mp.e1, POSITIVE),
    "pbeta": (beta_cdf, [(-1, 2, 3), (1e-9, 2, 3), (0.4, 0.5, 30), (0.2, 90, 0.1), (2, 1, 1)]),
    "pt": (t_cdf, [(x, df) for x in (-50, -1, 0.2, 3) for df in (0.7, 30)]),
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
        if name not in LACKING.get(runner.language, ()):
            value = Select(sympy.Eq(symbol("which"), which), call(name, *arguments[: len(points[0])]), value)
    rows, values = table()
    found = runner.run(
        source(Routine(("which", *"abc"), expanded(value)), LANGUAGES[runner.language], "f"), rows
    )
    wrong = [
        (list(CASES)[row[0]], row[1:], got, want)
        for row, got, want in zip(rows, found, values, strict=True)
        if not abs(got - want) <= 5e-13 * abs(want)
        and list(CASES)[row[0]] not in LACKING.get(runner.language, ())
    ]
    assert not wrong


def test_a_function_that_a_language_lacks_is_refused():
    with pytest.raises(AccuracyError, match="no C code for zeta"):
        source(Routine(("x",), sympy.zeta(symbol("x"))), LANGUAGES["c"], "f")


def test_every_function_has_code_or_is_refused_by_name():
    x, refused = symbol("x"), set()
    for function in set(FUNCTIONS) - {sympy.Piecewise, sympy.hyper}:
        name = function.__name__
        count = len(CASES[name][1][0]) if name in CASES else min(function.nargs)
        value = expanded(call(name, *(x / (i + 2) for i in range(count))))
        try:
            Rounding({}).bound(value)
        except AccuracyError as error:
            assert name in str(error)
            refused.add(name)
    assert "zeta" in refused and not refused & CASES.keys()


BOUNDED = {
    **{name: truth for name, (truth, _) in CASES.items()},
    "erfinv": mp.erfinv,
    "log_cloglog": lambda x: (
        mp.log(-mp.expm1(-mp.exp(x))) if x < 0 else mp.log1p(-mp.exp(-mp.exp(min(x, 9))))
    ),
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))),
}
POWERS = [sympy.Rational(p) for p in ("-3", "-1/2", "1/3", "1/2", "2", "7")]


@cache
def hard_table(lacking, count=30):
    """Each function at a + b - c, where b and c cancel: a routine for value and error, rows, truths."""
    rng, rounding = np.random.default_rng(0), Rounding({})
    a, b, c, d, e = map(symbol, "abcde")
    x = a + b - c
    formulas = {f"power {p}": (x**p, lambda x, d, e, p=p: x ** (mp.mpf(p.p) / p.q)) for p in POWERS}
    formulas["variable power"] = x ** (3 * d), lambda x, d, e: x ** (3 * d)
    formulas["product"] = x * d * sympy.exp(x) / e, lambda x, d, e: x * d * mp.exp(x) / e
    for name, truth in BOUNDED.items():
        places = {
            "polygamma": [1, x],
            "uppergamma": [d / 3, x],
            "pbeta": [x, d**2 / 3, 30 * e**2],
            **dict.fromkeys(["pgamma", "upper_pgamma", "pt"], (x, d**2 / 3)),
            "besselk": [d / 3, x],
            "Heaviside": [x, 1],
            "Phi2": [x, d / 3, 2 * e / 3],
        }
        args = (
            places.get(name)
            or [x, d / 3, e][: len(CASES[name][1][0]) if name in CASES else 1 + ("add" in name)]
        )
        args = [sympy.S(arg) for arg in args]
        exact = sympy.lambdify(
            [a, d, e], [arg.subs({b: 0, c: 0}) for arg in args], [{"mpf": mp.mpf}, "mpmath"]
        )
        formulas[name] = call(name, *args), lambda *p, f=truth, exact=exact: f(*exact(*p))
    formulas = {name: own for name, own in formulas.items() if name not in lacking}
    value = error = sympy.S.NaN
    rows, truths = [], []
    for which, (name, (formula, truth)) in enumerate(formulas.items()):
        is_it, formula = sympy.Eq(symbol("which"), which), expanded(formula)
        value, error = Select(is_it, formula, value), Select(is_it, UNIT * rounding.bound(formula), error)
        for _ in range(count):
            first = rng.choice([-1, 1]) * 10 ** rng.uniform(*rng.choice([(-1, 1.7), (-9, 3), (-2, 0)]))
            shift = rng.choice([0, 10 ** rng.uniform(0, 19)])
            point = first, shift, shift, rng.normal() * 10 ** rng.uniform(-1, 1.5), rng.uniform(-1.5, 1.5)
            try:
                true = truth(*map(mp.mpf, (point[0], *point[3:])))
            except (ValueError, ZeroDivisionError):
                continue
            if mp.isfinite(true) and not mp.im(true):
                rows.append((which, *point))
                truths.append((name, mp.re(true)))
    both = Select(symbol("wanted") > 0, error, value)
    return Routine(("wanted", "which", *"abcde"), both, rounding.definitions), rows, truths


def test_error_bounds_hold_also_where_arguments_cancel(runner):
    routine, rows, truths = hard_table(LACKING.get(runner.language, ()))
    found = runner.run(
        source(routine, LANGUAGES[runner.language], "f"), [(i, *r) for i in (0, 1) for r in rows]
    )
    results = list(zip(truths, rows, *found.reshape(2, -1), strict=True))
    assert not [own for own in results if abs(own[2] - own[0][1]) > own[3] and np.isfinite(own[2])]
    assert np.mean([bound <= 1e-10 * abs(value) for *_, value, bound in results]) > 0.4
