import mpmath
import numpy as np
import pytest

from marginalize.fast.arithmetic import tail_bounds


def assert_encloses(bounds, truth):
    low, high = map(float, bounds)
    slack = 1e-11 * max(1, abs(truth))
    assert low - slack <= truth <= high + slack
    assert high - low < 0.03


@pytest.mark.parametrize("a", [0.3, 28.0, 900.0])
@pytest.mark.parametrize("x", [1e-200, 0.01, 30.0, 800.0, 4000.0, 1e7])
@np.errstate(all="ignore")
def test_gamma_tails(x, a):
    for upper, ends in ((False, (0, x)), (True, (x, mpmath.inf))):
        truth = mpmath.log(mpmath.gammainc(a, *ends, regularized=True))
        assert_encloses(tail_bounds.of_gamma(upper, np.array(x), np.array(a)), truth)


@pytest.mark.parametrize(("a", "b"), [(0.5, 2.0), (220.0, 3.5), (1000.0, 40.0), (13.0, 900.0)])
@pytest.mark.parametrize("x", [1e-200, 2.0**-10, 0.25, 0.515625])
@np.errstate(all="ignore")
def test_beta_tails(x, a, b):
    truth = mpmath.log(mpmath.betainc(a, b, 0, x, regularized=True))
    assert_encloses(tail_bounds.of_beta(*map(np.array, (x, 1 - x, a, b))), truth)
