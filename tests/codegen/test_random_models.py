"""Generated code for random models, at hard points: the reference value, or NaN."""

import math
import random

import pytest
from mpmath import mp

import marginalize as mg

PREDICTORS = [
    "m + b",
    "m - x + b",
    "m*x + b",
    "m + b*(1 + 5*(x == 2))",
    "m + b*(1 + 4*(x > 1)*(x < 1.0009765625))",
    "m + b*(1 + 3*(x + m == 1))",
    "m + x*b",
    "m + Max(x - 0.5, 0) + b",
    "m + Abs(b - x)",
    "m + 2*(b > x) + b",
]
LAWS = [
    *[lambda: mg.Normal("b", sd="s")] * 4,
    lambda: mg.Normal("b", var="s"),
    lambda: mg.Laplace("b", scale="s"),
    lambda: mg.Logistic("b", scale="s"),
    lambda: mg.Uniform("b", low=0, high="s"),
    lambda: mg.NormalMixture("b", weights=[0.3, 0.7], means=["s", 1], sds=[0.1, 0.5]),
]
RESPONSES = [
    *(("identity", mg.families.Gaussian(sd=0.1)), ("log", "poisson")),
    *((link, "bernoulli") for link in ("logit", "probit", "cloglog")),
]
QUANTITIES = [
    *[lambda model: model.mean()] * 3,
    lambda model: model.variance(),
    lambda model: model.between_variance(),
    lambda model: model.icc(),
    lambda model: model.mean().diff("m"),
    lambda model: model.mean().diff("s"),
]
RANGES = {"m": (-6, 3), "s": (0.125, 1.5), "x": (0, 3)}
LEVELS = [0, 0.5, 1, 1.0005, 2, -1, math.nextafter(2, 3)]


def hard_point(rng, names, over):
    if over:
        choices = {n: [*over[n], rng.uniform(*over[n]), *LEVELS] for n in names}
        return [rng.choice([x for x in choices[n] if over[n][0] <= x <= over[n][1]]) for n in names]
    shared = 10 ** rng.uniform(0, 12)

    def value():
        size = rng.choice([10 ** rng.uniform(-2, 1.7), 10 ** rng.uniform(-170, 3), shared + rng.random()])
        return rng.choice([size, size, -size, rng.choice(LEVELS)])

    return [value() for _ in names]


def numbers_compared(seed):
    """How many numbers the code of one random model gave. Each is asserted to be right."""
    rng = random.Random(seed)
    (link, family), log = rng.choice(RESPONSES), rng.random() < 0.25
    model = mg.GLMM(rng.choice(PREDICTORS), link=link, family=family, random=rng.choice(LAWS)())
    quantity = rng.choice(QUANTITIES)(model)
    names = sorted(quantity.inputs)
    over = None if quantity.is_closed_form else {name: RANGES[name] for name in names}
    namespace, count = {}, 0
    exec(quantity.code("python", name="f", over=over, log=log), namespace)
    for _ in range(10 if over else 40):
        point = hard_point(rng, names, over)
        if not math.isnan(found := float(namespace["f"](*point))):
            try:
                truth = quantity.reference(
                    dict(zip(names, point, strict=True)), 340 if log and not over else 25
                )
            except mg.AccuracyError:
                continue
            with mp.workdps(340):
                truth = float(mp.log(truth.value) if log else truth.value)
            assert abs(found - truth) <= 1e-10 * abs(truth) or max(abs(found), abs(truth)) < 2.3e-308, point
            count += 1
    return count


# Seeds of models that have code, and get it quickly.
@pytest.mark.parametrize("seed", [*range(10), *range(11, 16), *range(18, 25), 26, 27, 28, 36, 38])
def test_code_is_right_or_nan(seed):
    assert numbers_compared(seed) > 0
