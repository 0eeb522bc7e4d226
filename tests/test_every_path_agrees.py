"""Every way to a number gives one value, or one kind of error, for one input.

The models are random, with comparisons, boundaries and divergent cases among them. Set MODELS in the
environment to try more.
"""

import importlib.util
import math
import os
import random
import warnings

import pytest

import marginalize as mg

F = mg.families
DOSES = [0.0, 0.1, 0.2, 0.3, 0.7, 1.0, 1.1, -0.3]
FIXED = ["a + 0.5*x", "a + 2*(x == 0.3)", "a - (x > 0.1)", "a*x + (x >= 0.3)*(x < 0.7)", "a + Abs(x - 0.2)"]
RANDOM = ["b", "b", "b*x", "b*(x != 0.3)", "b*(1 + (x <= 0.2))"]
LAWS = [
    lambda: mg.Normal("b", sd="s"),
    lambda: mg.Normal("b", var="s"),
    lambda: mg.Laplace("b", scale="s"),
    lambda: mg.Cauchy("b", scale="s"),
    lambda: mg.StudentT("b", df=3, scale="s"),
    lambda: mg.Gamma("b", shape=2, scale="s"),
    lambda: mg.Uniform("b", low="-s", high=1),
    lambda: mg.Discrete("b", points=["-s", 0.3], probs=[0.4, 0.6]),
    lambda: mg.NormalMixture("b", weights=[0.3, 0.7], means=[-1, 0.5], sds=["s", 0.5]),
]
RESPONSES = [
    ("logit", "bernoulli"),
    ("probit", "bernoulli"),
    ("cloglog", F.Binomial(3)),
    ("log", "poisson"),
    ("log", F.NegativeBinomial(2)),
    ("identity", F.Gaussian(1)),
    ("inverse", F.Gamma(2)),
]
QUANTITIES = [
    lambda model: model.mean(),
    lambda model: model.mean(),
    lambda model: model.variance(),
    lambda model: model.icc(),
    lambda model: model.slope("a"),
    lambda model: model.difference({}, {"x": 0.3}),
    lambda model: model.ratio({}, {"x": 0}),
]
CAN_PROVE, HAS_PANDAS = (importlib.util.find_spec(name) is not None for name in ("flint", "pandas"))


def outcome(compute):
    try:
        return float(compute())
    except mg.MarginalizeError as error:
        return next(
            kind for kind in (mg.DivergentError, mg.AccuracyError, mg.ModelError) if isinstance(error, kind)
        )


def assert_same(path, found, truth, slack=0.0, rel=1e-12):
    """A path may say that it cannot deliver. It may not deliver something else."""
    if found is mg.AccuracyError or truth is mg.AccuracyError:
        return
    if isinstance(truth, float) and isinstance(found, float):
        assert found == pytest.approx(truth, rel=rel, abs=slack), path
    else:
        assert found is truth, path


def generated(quantity, point):
    names = {}
    over = {"x": (-0.5, 1.5), "a": (point["a"], point["a"] + 0.1), "s": (point["s"], point["s"] + 0.1)}
    try:
        exec(quantity.code("python", name="f", over=over, rtol=1e-9), names)
    except mg.MarginalizeError:
        return math.nan
    return float(names["f"](*(point[name] for name in over)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODELS", "40"))))
def test_every_path_agrees(seed):
    warnings.simplefilter("ignore", mg.RangeWarning)
    rng = random.Random(seed)
    link, family = rng.choice(RESPONSES)
    model = mg.GLMM(
        f"{rng.choice(FIXED)} + {rng.choice(RANDOM)}", link=link, family=family, random=rng.choice(LAWS)()
    )
    values = {"a": rng.choice([-1.25, 0.0, 0.5, 2.0]), "s": rng.choice([0.0, 0.25, 0.5, 1.0, 1.5])}
    point, ask = {**values, "x": rng.choice(DOSES)}, rng.choice(QUANTITIES)
    rows = [
        rng.choice(DOSES) + rng.choice([0, 0, 0, 2]) * rng.randrange(9) for _ in range(rng.randint(1, 20))
    ]
    rows = [round(x, 1) for x in rows]
    truth = outcome(lambda: ask(model).reference(point, 15))
    try:
        quantity = ask(model)
    except mg.ModelError:
        return

    assert_same("evaluate", outcome(lambda: quantity.evaluate(point)), truth)
    assert_same("arrays", outcome(lambda: quantity.evaluate({**point, "a": [point["a"]] * 3})[1]), truth)
    assert_same("quadrature", outcome(lambda: quantity.reference(point, 15, method="quadrature")), truth)
    # In a model a float is the decimal that was typed, which differs from the double in its last place.
    assert_same("subs", outcome(lambda: quantity.subs(point).reference(digits=15)), truth, 1e-15)
    assert_same(
        "model",
        outcome(lambda: ask(model.subs({"s": point["s"]})).reference({"a": point["a"], "x": point["x"]}, 15)),
        truth,
    )
    if CAN_PROVE:
        assert_same("certify", outcome(lambda: quantity.reference(point, 15, certify=True)), truth)
    if isinstance(estimated := outcome(lambda: quantity.estimate(point, samples=2**12)), float):
        assert_same("estimate", estimated, truth, 8 * quantity.estimate(point, samples=2**12).standard_error)
    else:
        assert_same("estimate", estimated, truth)
    if seed % 4 == 0 and not math.isnan(value := generated(quantity, point)):
        assert_same("code", value, truth, rel=1e-9)

    each = {x: outcome(lambda x=x: quantity.reference({**values, "x": repr(x)}, 18)) for x in set(rows)}
    errors = {found for found in each.values() if not isinstance(found, float)}
    for path in (lambda mean: mean.reference(values, 15), lambda mean: mean.evaluate(values)):
        found = outcome(lambda path=path: path(model.average(quantity, {"x": rows})))
        if errors and mg.AccuracyError not in errors:
            assert found in {*errors, mg.AccuracyError}, "average"
        elif not errors:
            terms = [each[x] / len(rows) for x in rows]
            assert_same("average", found, math.fsum(terms), 1e-15 * sum(map(abs, terms)))

    if HAS_PANDAS and ask in QUANTITIES[:2]:
        fitted = outcome(lambda: mg.Fit(model, values).predict({"x": [point["x"]]})["estimate"].iloc[0])
        assert_same("fit", fitted, truth, 1e-15, rel=1e-11)
