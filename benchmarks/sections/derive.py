"""Deriving formulas."""

import json
import statistics

import sympy
from measure import ROOT, Over, ratio_text, relative_error, row, table, time_text, timed
from sympy import stats
from sympy.core.cache import clear_cache

import marginalize as mg

_LAWS = {name.lower(): name for name in dir(mg)} | {"mvnormal": "Normal"}
_SYMPY_LIMIT = 1
_IN_SYMPY = {
    "Phi": lambda z: (1 + sympy.erf(z / sympy.sqrt(2))) / 2,
    "phi": lambda z: sympy.exp(-(z**2) / 2) / sympy.sqrt(2 * sympy.pi),
    "expit": lambda z: 1 / (1 + sympy.exp(-z)),
}


def ours(case):
    effects = case["effects"]
    laws = [getattr(mg, _LAWS[e["dist"].replace("_", "")])(e["symbols"], **e["params"]) for e in effects]
    return mg.expect(case["expr"], *laws)


def with_sympy(case):
    """The seconds and the error of `sympy.stats.E`, or None if it gives no formula in time."""
    (effect,) = case["effects"]
    names = {name: sympy.Symbol(name, **{kind: True}) for name, kind in case["assume"].items()}
    mean, sd = (sympy.sympify(effect["params"][key], names) for key in ("mean", "sd"))
    variable = {effect["symbols"][0]: stats.Normal("effect", mean, sd)}
    clear_cache()
    found, seconds = timed(
        stats.E, sympy.sympify(case["expr"], _IN_SYMPY | names | variable), limit=_SYMPY_LIMIT
    )
    if isinstance(seconds, Over) or found.has(sympy.Integral):
        return None
    value = found.evalf(30, subs={names[name]: sympy.Rational(at) for name, at in case["at"].items()})
    return seconds, relative_error([sympy.re(value)], [sympy.Float(case["value"], 30)])


def known_forms():
    cases = [
        json.loads(line) for line in (ROOT / "tests/data/rules/closed_forms.jsonl").read_text().splitlines()
    ]
    wide_mean("probit", 1, 1)  # loads the package
    times = {}
    for case in cases:
        clear_cache()
        times[case["id"]] = timed(ours, case)[1]
    slowest = max(times, key=times.get)
    plain = [c for c in cases if c["closed_form"] and [e["dist"] for e in c["effects"]] == ["normal"]]
    solved = {case["id"]: found for case in plain if (found := with_sympy(case))}
    right = {name: seconds for name, (seconds, error) in solved.items() if error < 1e-10}
    theirs, mine = (statistics.geometric_mean(side[name] for name in right) for side in (right, times))

    table(f"The {len(cases)} rows of `tests/data/rules/closed_forms.jsonl`, from text:", "", "result")
    row("median", statistics.median(times.values()))
    row(f"slowest (`{slowest}`)", times[slowest])
    row(
        f"`sympy.stats.E` on the {len(plain)} closed forms in one normal effect, {_SYMPY_LIMIT} s each",
        f"{len(right)} right, {len(solved) - len(right)} wrong, {len(plain) - len(solved)} not found",
    )
    row("its geometric mean where it is right", f"{time_text(theirs)}, {ratio_text(theirs, mine)} ours")


def wide_mean(link, effects, covariates):
    fixed = " + ".join(f"beta{j}*x{j}" for j in range(covariates))
    random = " + ".join(["b0", *(f"b{j}*x{j}" for j in range(1, effects))])
    cov = [[f"g{min(i, j)}_{max(i, j)}" for j in range(effects)] for i in range(effects)]
    law = mg.Normal([f"b{j}" for j in range(effects)], cov=cov)
    return mg.GLMM(f"{fixed} + {random}", link=link, family="bernoulli", random=law).mean()


def wide_models():
    links = "probit", "logit"
    table(
        "Building a model whose every number is a symbol, and deriving its mean:",
        "correlated effects",
        "covariates",
        *links,
    )
    for effects, covariates in (1, 1), (2, 5), (2, 50), (10, 50), (20, 50), (2, 500):
        times = []
        for link in links:
            clear_cache()
            times.append(timed(wide_mean, link, effects, covariates)[1])
        row(effects, covariates, *times)


def run():
    known_forms()
    wide_models()
