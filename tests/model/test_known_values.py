"""Values that were computed elsewhere."""

import csv
import json
from pathlib import Path

import mpmath
import pytest

import marginalize as mg

DATA = Path(__file__).parents[1] / "data"
CASES = [json.loads(line) for line in (DATA / "model" / "models.jsonl").read_text().splitlines()]


def logit(predictor, *laws):
    return mg.GLMM(predictor, link="logit", family="bernoulli", random=laws)


@pytest.mark.filterwarnings("ignore::marginalize.model.RangeWarning")
@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_case(case):
    laws = [
        (mg.Discrete if law["dist"] == "discrete" else mg.Normal)(law["symbols"], **law["params"])
        for law in case["random"]
    ]
    family = getattr(mg.families, case["family"]["name"])(**case["family"]["params"])
    model = mg.GLMM(case["predictor"], link=case["link"], family=family, random=laws, zero=case["zero"])
    if case["value"] == "divergent":
        with pytest.raises(mg.DivergentError):
            getattr(model, case["quantity"])().reference()
        return
    quantity = getattr(model, case["quantity"])(*case["args"])
    with mpmath.workdps(30):
        assert abs(quantity.reference(case["at"], 20).value / mpmath.mpf(case["value"]) - 1) < 1e-17
    doubles = {name: float(value) for name, value in case["at"].items()}
    assert quantity.evaluate(doubles) == pytest.approx(float(case["value"]), rel=1e-13, abs=0)


def test_the_figures_in_qgglmms_vignette():
    binary = logit("0.5 + a + e", mg.Normal("a", var=0.5), mg.Normal("e", var=0.5))
    assert str(binary.additive_share("a").reference(digits=7)) == "0.08263184"
    laws = [mg.Normal("a", var=0.8), mg.Normal("e", var=0.2)]
    counts = mg.GLMM("1 + a + e", link="log", family="poisson", random=laws)
    assert str(counts.icc("a").reference(digits=7)) == "0.6312627"


def test_marginal_log_odds_ratio():
    contrast = logit("-2 + x + b", mg.Normal("b", var=4)).log_odds_ratio({"x": 1}, {"x": 0})
    assert str(contrast.reference(digits=16)) == "0.6288509433330058"


def test_variance_of_nearly_equal_cluster_means():
    variance = logit("1 + b", mg.Normal("b", var=1e-12)).between_variance()
    assert str(variance.reference(digits=15)) == "3.86562522929501e-14"
    assert variance.evaluate() == pytest.approx(3.86562522929501e-14, rel=1e-13, abs=0)


def test_toenail_log_likelihood():
    with (DATA / "toenail.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    data = {
        "patient": [row["patientID"] for row in rows],
        "severe": [row["outcome"] == "moderate or severe" for row in rows],
        "drug": [row["treatment"] == "terbinafine" for row in rows],
        "time": [row["time"] for row in rows],
    }
    model = logit(
        "-1.61464 - 0.16003*drug - 0.39083*time - 0.13675*drug*time + b", mg.Normal("b", sd="4.00046")
    )
    found = model.log_likelihood(data, response="severe", cluster="patient")
    # The digits beyond -625.39765982 are from a trapezoid rule in mpmath, at two steps.
    assert str(found.reference(digits=20)) == "-625.39765981995373712"
    assert found.evaluate() == pytest.approx(-625.39765981995373712, rel=1e-13)
