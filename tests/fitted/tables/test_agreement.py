"""A fit's tables give the value of `reference`, or the same kind of error."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marginalize as mg

pytest.importorskip("pandas")
TERMS = [
    "(x == 0.3)",
    "(x > 0.1)",
    "(3*x <= 0.9)",
    "(x + z == 0.3)",
    "(x*z >= 0.02)",
    "Heaviside(x - 0.7)",
    "sign(x - z - 0.1)",
    "(x^2 == 0.01)*b",
    "log(x)",
    "(10*x - 3)",
]
MODELS = [
    ("logit", "bernoulli"),
    ("log", "poisson"),
    ("identity", "poisson"),
    ("inverse", mg.families.Gamma(2)),
]
VALUES = st.sampled_from(["-0.2", "0", "0.1", "0.2", "0.3", "0.7"])


def outcome(compute):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", mg.RangeWarning)
            return compute()
    except mg.MarginalizeError as error:
        return mg.ModelError if isinstance(error, mg.ModelError) else type(error)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.sampled_from(TERMS),
    st.sampled_from(MODELS),
    st.sampled_from(["s", "s*z"]),
    st.sampled_from([0, 0.5]),
    st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=9),
    st.booleans(),
)
def test_tables_agree_with_reference(term, kind, sd, s, rows, averaged):
    model = mg.GLMM(
        f"a + c*{term} + 0*x + 0*z + b", link=kind[0], family=kind[1], random=mg.Normal("b", sd=sd)
    )
    fit = mg.Fit(model, {"a": 0.6, "c": -2, "s": s})
    columns = dict(zip("xz", np.array(rows, float).T, strict=True))
    got = outcome(
        lambda: (fit.predict(over=columns) if averaged else fit.predict(columns))["estimate"].tolist()
    )
    each = [
        outcome(
            lambda x=x, z=z: float(model.mean().reference({**fit.estimates, "a": "0.6", "x": x, "z": z}, 14))
        )
        for x, z in rows
    ]
    if errors := [own for own in each if isinstance(own, type)]:
        assert got in errors
    else:
        assert got == pytest.approx([np.mean(each)] if averaged else each, rel=1e-10, abs=0)


@pytest.mark.parametrize("term", ["(x == 0.3)", "(x + z == 0.4)", "(x > 0.1)"])
def test_the_fitter_reads_comparisons_as_typed(term):
    rng, rows = np.random.default_rng(0), np.arange(120)
    data = {"x": np.where(rows % 2, 0.3, 0.1), "z": 0.1, "on": rows % 2, "g": rows // 6}
    data["y"] = rng.poisson(np.exp(data["on"] + rng.normal(0, 0.5, 20)[data["g"]]))
    models = (
        mg.GLMM(f"a + c*{own} + b", link="log", family="poisson", random=mg.Normal("b", sd="s"))
        for own in (term, "on")
    )
    typed, plain = (mg.fit_model(model, data, response="y", group="g") for model in models)
    assert typed.estimates == pytest.approx(plain.estimates)


def test_rows_that_are_not_estimable_are_refused_on_both_paths():
    model = mg.GLMM("a + c*`f[q]` + d*x + b", link="log", family="poisson", random=mg.Normal("b", sd=1))
    fit = mg.Fit(model, {"a": 0, "c": 1, "d": 1}, levels={"f": ["p", "q"]}, restrictions={"fq:x": "`f[q]`*x"})
    for ask in (lambda rows: fit.predict(rows)["estimate"][0], fit.mean().evaluate):
        assert ask({"f": "q", "x": 0}) == pytest.approx(np.exp(1.5))
        with pytest.raises(mg.ModelError, match=r"not estimable.*fq:x"):
            ask({"f": "q", "x": 1})
