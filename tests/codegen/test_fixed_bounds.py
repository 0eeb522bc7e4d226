"""One bound on rounding for a whole domain, and the far tail of a partial moment."""

import numpy as np
import pytest
from mpmath import MPContext

import marginalize as mg
from marginalize.codegen.computed_forms import expanded
from marginalize.codegen.fixed_bounds import fixed_bound
from marginalize.codegen.printing import LANGUAGES, source
from marginalize.codegen.routine import Routine
from marginalize.fast import stable
from marginalize.symbolic.expressions import to_expr

mp = MPContext()
mp.dps = 60
DOMAIN = {"x": (-20.0, 20.0), "y": (0.1, 3.0)}
TRUTHS = {
    "Phi(x/sqrt(1 + y**2))": lambda x, y: mp.ncdf(x / mp.sqrt(1 + y**2)),
    "exp(x + y**2/2)*expit(x*y)": lambda x, y: mp.exp(x + y**2 / 2) / (1 + mp.exp(-x * y)),
    "(exp(y) - 1)/(y + phi(x))": lambda x, y: mp.expm1(y) / (y + mp.npdf(x)),
    "log(1 + exp(x - y))": lambda x, y: mp.log1p(mp.exp(x - y)),
    "log(y) - 0.3*x": lambda x, y: mp.log(y) - mp.mpf("0.3") * x,
}
B = mg.Normal("b", sd="s")


@pytest.mark.parametrize("text", TRUTHS)
def test_no_error_exceeds_the_bound(text, runner):
    formula = expanded(stable(to_expr(text)))
    bound = fixed_bound(formula, DOMAIN)
    rows = np.random.default_rng(1).uniform(*np.array(list(DOMAIN.values())).T, (200, 2))
    found = runner.run(source(Routine(("x", "y"), formula), LANGUAGES[runner.language], "f"), rows)
    for row, value in zip(rows, found, strict=True):
        truth = TRUTHS[text](*map(mp.mpf, row))
        assert bound.low <= truth <= bound.high
        assert abs(mp.mpf(value) - truth) <= 2.0**-53 * (bound.relative * abs(truth) + bound.absolute)


@pytest.mark.parametrize("text", ["1/x", "sqrt(x)", "exp(40*x)", "log(x + y)"])
def test_a_pole_or_an_overflow_has_no_bound(text):
    assert fixed_bound(expanded(to_expr(text)), DOMAIN) is None


def test_a_sum_with_one_bound_is_right(runner):
    code = mg.expect("expit(m + b)", B).code(runner.language, over={"m": (-10, 10), "s": (0, 3)})
    assert "carry" not in code
    truth = mp.quad(lambda z: mp.npdf(z) / (1 + mp.exp(9 - 2.5 * z)), [-12, 0, 3, 6, 14])
    assert runner.run(code, [(-9, 2.5), (0, 3)]) == pytest.approx([float(truth), 0.5], rel=1e-10)


def test_a_partial_moment_keeps_its_formula_in_the_far_tail(runner):
    code = mg.expect("Max(m + b, 0)", B).code(runner.language, over={"m": (-10, 10), "s": (0.3, 3)})
    rows = [(m, 0.3) for m in (-10, -6, -2.1, -2.0999, 1)]
    truths = [float(m * mp.ncdf(mp.mpf(m) / s) + s * mp.npdf(mp.mpf(m) / s)) for m, s in rows]
    assert "nodes" not in code and runner.run(code, rows) == pytest.approx(truths, rel=1e-10, abs=0)


DISTRIBUTIONS = {
    "qnorm(x/4)": lambda x: mp.sqrt(2) * mp.erfinv(x / 2 - 1),
    "1 - pgamma(40*x, 3)": lambda x: mp.gammainc(3, 40 * x, regularized=True),
    "pbeta(x/2, 2.5, 7)": lambda x: mp.betainc(2.5, 7, 0, x / 2, regularized=True),
    "pt(-9*x, 4.5)": lambda x: mp.betainc(2.25, 0.5, 0, 4.5 / (4.5 + 81 * x**2), regularized=True) / 2,
    "uppergamma(-1.5, x)": lambda x: mp.gammainc(-1.5, x),
    "E1(20*x)": lambda x: mp.e1(20 * x),
}


@pytest.mark.parametrize("text", DISTRIBUTIONS)
def test_distribution_functions_end_to_end(text, runner):
    found, over = mg.expect(f"({text})*b**2", mg.Normal("b", sd=1)), {"x": (0.1, 1.5)}
    if runner.language == "c" and text.startswith(("pbeta", "pt")):
        with pytest.raises(mg.AccuracyError, match="no C code for pbeta"):
            found.code("c", over=over)
        return
    rows = [(0.1,), (0.7,), (1.5,)]
    truths = [float(DISTRIBUTIONS[text](mp.mpf(x))) for (x,) in rows]
    assert runner.run(found.code(runner.language, over=over), rows) == pytest.approx(truths, rel=1e-10, abs=0)
