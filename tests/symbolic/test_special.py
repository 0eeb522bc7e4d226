"""The special functions against quadrature of their definitions, exact identities and mpmath."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import MPContext

from marginalize.errors import AccuracyError, UndefinedError
from marginalize.symbolic import special


def at(bits):
    ctx = MPContext()
    ctx.prec = bits
    return ctx


CTX, WIDE, EXACT = at(70), at(110), at(1500)


def close(got, want, bits=68):
    return abs(EXACT.mpf(got) - EXACT.mpf(want)) <= abs(EXACT.mpf(want)) * EXACT.mpf(2) ** -bits


def scaled_quad(f, points):
    """mpmath's tolerance is absolute, so the integrand is scaled to its largest value first."""
    peak = max(map(f, points))
    return peak * WIDE.quad(lambda x: f(x) / peak, points, method="gauss-legendre")


@pytest.mark.parametrize("z", [-1e8, -700.3, -13.1, -12.3, -3.7, -1e-30, 0, 2.5, 12.3, 50])
def test_normal_functions_keep_every_bit(z):
    assert close(special.normal_cdf(CTX, z), EXACT.ncdf(z))
    assert close(special.normal_pdf(CTX, z), EXACT.npdf(z))
    assert close(special.expit(CTX, z), 1 / (1 + EXACT.exp(-z)))


def test_huge_arguments_give_a_value_or_an_error_at_once():
    large, huge = CTX.ldexp(1, 600), CTX.ldexp(1, 10**9)
    assert close(special.normal_cdf(CTX, -large), EXACT.npdf(large) / large)
    assert special.normal_cdf(CTX, huge) == special.expit(CTX, huge) == 1
    assert special.normal_cdf(CTX, CTX.ninf) == special.expit(CTX, CTX.ninf) == 0
    assert special.bivariate_cdf(CTX, huge, 0, 0.3) == 0.5
    for function in (special.normal_cdf, special.normal_pdf, special.expit):
        with pytest.raises(AccuracyError):
            function(CTX, -huge)


@pytest.mark.parametrize("h", [1e-20, 0.3, 2, 9, 40, 1e5])
@pytest.mark.parametrize("a", [1e-40, 0.01, 0.9, 1.7, 30, 1e12])
def test_owen_t_matches_its_integral(h, a):
    h, end = WIDE.mpf(h), WIDE.mpf(min(a, 14 / h))
    pieces = max(6, WIDE.mag(end) + 2)
    points = [0, *(WIDE.ldexp(1, -n) for n in range(pieces, -1, -1))]
    integral = WIDE.quad(
        lambda u: WIDE.exp(-((h * u * end) ** 2) / 2) / (1 + (u * end) ** 2), points, method="gauss-legendre"
    )
    want = EXACT.exp(-(EXACT.mpf(h) ** 2) / 2) * end * integral / (2 * WIDE.pi)
    assert close(special.owen_t(CTX, float(h), a), want)
    assert close(special.owen_t(CTX, -float(h), -a), -want)


@pytest.mark.parametrize(
    ("h", "k", "rho"),
    [
        (0.3, -0.4, 0.5),
        (1.5, 2, -0.7),
        (0, 2, -0.7),
        (-2, 0, 0.7),
        (-8, -9, -0.9),
        (-30, -31, -0.999),
        (-30, -30, 0.3),
        (-5, -6, -0.2),
        (-20, 3, -0.95),
        (-20, 25, -0.5),
        (-300, -1, -0.5),
    ],
)
def test_bivariate_cdf_matches_the_conditional_integral(h, k, rho):
    spread = WIDE.sqrt(1 - WIDE.mpf(rho) ** 2)
    points = [*(WIDE.mpf(h) - WIDE.ldexp(1, n) for n in range(4, -16, -1)), WIDE.mpf(h)]
    want = scaled_quad(lambda x: WIDE.npdf(x) * WIDE.ncdf((k - rho * x) / spread), points)
    assert close(special.bivariate_cdf(CTX, h, k, rho), want)


ARGUMENT = st.one_of(st.floats(-25, 25), st.sampled_from([0.0, 1e-12, -1e-12]))
CORRELATION = st.one_of(st.floats(-1, 1), st.sampled_from([1 - 2**-53, 2**-53 - 1, 1.0, -1.0]))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(ARGUMENT, ARGUMENT, CORRELATION)
def test_bivariate_cdf_is_stable_and_splits_the_margin(h, k, rho):
    value = special.bivariate_cdf(CTX, h, k, rho)
    assert close(value, special.bivariate_cdf(at(400), h, k, rho))
    assert close(value + special.bivariate_cdf(CTX, h, -k, -rho), EXACT.ncdf(h), 67)
    assert close(special.bivariate_cdf(CTX, h, k, 0), EXACT.ncdf(h) * EXACT.ncdf(k))


def test_many_digits():
    h = EXACT.mpf(7) / 3
    assert close(special.owen_t(EXACT, h, 1), EXACT.ncdf(h) * EXACT.ncdf(-h) / 2, 1490)


def test_a_correlation_beyond_one_is_undefined():
    with pytest.raises(UndefinedError):
        special.bivariate_cdf(CTX, 0, 1, 1.0000001)
