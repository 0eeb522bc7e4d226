"""Fits from Bambi, against its own predictions. The draws are made up, as the importer only reads them."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

import marginalize as mg

pandas, xarray = pytest.importorskip("pandas"), pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore")
RNG, ROWS = np.random.default_rng(0), np.arange(60)
DATA = pandas.DataFrame(
    {
        "x": RNG.uniform(1, 3, 60),
        "f": RNG.choice(list("abc"), 60),
        "g": ROWS // 10,
        "h": ROWS // 5,
        "y": RNG.choice(["no", "yes"], 60),
        "k": RNG.integers(0, 5, 60),
        "n": 5,
    }
)


def made_up_posterior(model):
    model.build()
    built = model.backend.model
    variables = {}
    for name in [own.name for own in built.free_RVs] + [
        own.name for own in built.deterministics if "|" in own.name
    ]:
        dims = tuple(built.named_vars_to_dims.get(name, ()))
        variables[name] = (
            ("chain", "draw", *dims),
            RNG.uniform(0.1, 0.6, (2, 20, *(len(built.coords[d]) for d in dims))),
        )
    coords = {dim: list(values) for dim, values in built.coords.items() if dim != "__obs__"}
    posterior = xarray.Dataset(variables, {"chain": [0, 1], "draw": range(20), **coords})
    return pytest.importorskip("arviz").InferenceData(posterior=posterior)


@pytest.mark.parametrize(
    ("formula", "family", "mean"),
    [
        ("y ~ scale(x)*f + C(g) + offset(np.log(x)) + (x + f|g) + (1|h)", "bernoulli", lambda p: p["p"]),
        ("y['yes'] ~ x + (1|g)", "bernoulli", lambda p: p["p"]),
        ("p(k, n) ~ 0 + f + I(x**2) + (1|g:f)", "binomial", lambda p: p["p"]),
        (("np.log(x) ~ f + (1|g)", "sigma ~ f"), "gaussian", lambda p: p["mu"]),
        ("k ~ x + (1|g)", "zero_inflated_negativebinomial", lambda p: p["psi"] * p["mu"]),
        (
            ("k ~ x + (1|g)", "psi ~ x + (1|g)"),
            "hurdle_poisson",
            lambda p: p["psi"] * p["mu"] / -np.expm1(-p["mu"]),
        ),
    ],
)
def test_draws_at_zero_are_bambis_own(formula, family, mean):
    bambi = pytest.importorskip("bambi")
    model = bambi.Model(formula if isinstance(formula, str) else bambi.Formula(*formula), DATA, family=family)
    posterior = made_up_posterior(model)
    new = DATA[:7].assign(x=np.linspace(0.5, 4, 7))
    theirs = model.predict(posterior, data=new, include_group_specific=False, inplace=False).posterior
    fit = mg.Fit.from_bambi(model, posterior)
    want = mean(theirs).transpose("chain", "draw", ...).to_numpy().reshape(40, 7)
    np.testing.assert_allclose(fit.predict(new, target="zero").draws, want, rtol=1e-10)
    if "x + f|g" in formula:
        sd = {
            name: posterior.posterior[f"{name}_sigma"].to_numpy().reshape(40, -1)
            for name in ("1|g", "x|g", "f|g", "1|h")
        }
        variance = (sd["1|g"] ** 2 + 4 * sd["x|g"] ** 2 + sd["f|g"][:, 1:] ** 2 + sd["1|h"] ** 2)[:, 0]
        icc = fit.predict_icc({"x": 2, "f": "c"}, shared="h", scale="latent").draws[:, 0]
        np.testing.assert_allclose(icc, variance / (variance + np.pi**2 / 3))
    if family == "bernoulli":
        assert fit.response == f'y == "{model.response_component.term.success}"'


def stand_in(family="bernoulli"):
    """What the importer reads of the model y ~ x + (1|g)."""

    def term(kind, name, **parts):
        return type(kind, (SimpleNamespace,), {})(name=name, alias=None, **parts)

    prior = SimpleNamespace(name="Normal", args={"mu": 0, "sigma": None})
    effects = SimpleNamespace(factor=SimpleNamespace(name="g"), expr=SimpleNamespace(labels=["Intercept"]))
    terms = [
        term("CommonTerm", "Intercept", term=SimpleNamespace(labels=["Intercept"]), data=np.ones(60)),
        term("CommonTerm", "x", term=SimpleNamespace(labels=["x"]), data=DATA["x"]),
        term(
            "GroupSpecificTerm",
            "1|g",
            term=effects,
            prior=prior,
            predictor=np.ones(60),
            group_index=DATA["g"],
            hyperprior_alias={},
        ),
    ]
    flags = dict.fromkeys(("is_censored", "is_truncated", "is_constrained", "is_weighted"), False)
    return SimpleNamespace(
        data=DATA,
        formula=SimpleNamespace(main="k ~ x + (1|g)"),
        components={"p": SimpleNamespace(prefix="", terms={own.name: own for own in terms})},
        response_component=SimpleNamespace(
            term=SimpleNamespace(term=SimpleNamespace(name="k"), data=ROWS, **flags)
        ),
        family=SimpleNamespace(
            name=family,
            likelihood=SimpleNamespace(parent="p"),
            link={"p": SimpleNamespace(name="logit", linkinv=expit)},
        ),
    )


def test_the_importer_without_bambi():
    a, c, s = draws = RNG.uniform(0.2, 1, (3, 40))
    names = ["Intercept", "x", "1|g_sigma"]
    posterior = xarray.Dataset(
        {name: (("chain", "draw"), own.reshape(2, 20)) for name, own in zip(names, draws, strict=True)}
    )
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    want = expit((a + 2 * c)[:, None] + s[:, None] * z) @ weights / weights.sum()
    np.testing.assert_allclose(mg.Fit.from_bambi(stand_in(), posterior).predict({"x": 2}).draws[:, 0], want)
    with pytest.raises(mg.ModelError, match="family vonmises is not supported"):
        mg.Fit.from_bambi(stand_in("vonmises"), posterior)
    with pytest.raises(mg.ModelError, match="no variable x"):
        mg.Fit.from_bambi(stand_in(), posterior.drop_vars("x"))
