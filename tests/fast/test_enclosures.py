"""Bounds over boxes hold the values, which come from closed forms."""

import numpy as np
import pytest
from scipy import special

import marginalize as mg
from marginalize.fast import enclose
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.row_average import RowAverage
from marginalize.symbolic.nodes.row_table import RowTable

pytestmark = pytest.mark.filterwarnings("error")
ROWS = RowTable({"z": np.array([0.1, 0.7])}, np.array([1.0, 3.0]))


def mean(text):
    return mg.Expectation(to_expr(text), mg.Normal("b", sd="s"))


@pytest.mark.parametrize(
    ("expr", "truth"),
    [
        (to_expr("exp(x)/(1 + s) - x^2"), lambda x, s: np.exp(x) / (1 + s) - x**2),
        (mean("Phi(x + b)"), lambda x, s: special.ndtr(x / np.sqrt(1 + s * s))),
        (mean("(x + b)^3"), lambda x, s: x**3 + 3 * x * s * s),
        (
            RowAverage(to_expr("exp(s*z + x)"), ROWS),
            lambda x, s: np.exp(x) * (np.exp(s / 10) + 3 * np.exp(0.7 * s)) / 4,
        ),
    ],
    ids=["closed", "positive", "signed", "rows"],
)
def test_the_bounds_hold_and_are_not_far_apart(expr, truth):
    rng = np.random.default_rng(0)
    x, s = rng.uniform(-3, 3, 20), rng.uniform(0, 2, 20)
    low, high = enclose(expr, {"x": (x, x + 0.01), "s": (s, s + 0.01)})
    values = truth(x + rng.uniform(0, 0.01, (9, 20)), s + rng.uniform(0, 0.01, (9, 20)))
    assert ((low <= values) & (values <= high)).all() and (high - low < 1 + abs(values) / 2).all()


def test_signs_are_kept_on_infinite_boxes_and_poles_are_unknown():
    low, high = enclose(mean("expit(x + b)"), {"x": ([-np.inf, 3], [-3, np.inf]), "s": (1, 1)})
    assert low[0] == 0 and high[0] < 0.1 and low[1] > 0.85
    assert np.isnan(enclose(to_expr("atan(1/x)"), {"x": (-1, 1)})).all()
