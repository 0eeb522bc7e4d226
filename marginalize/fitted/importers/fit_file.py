"""Reading the JSON that `write_fit` writes, and checking that it reproduces the fit."""

import json
import re
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S

from marginalize.data import read_text
from marginalize.data.columns import Columns, size_of
from marginalize.errors import ModelError
from marginalize.fitted.design.doubles import evaluate, matrices, reproduces
from marginalize.fitted.design.encoding import encode, factor_of
from marginalize.fitted.fit import Fit
from marginalize.fitted.importers.json_nodes import Node
from marginalize.model import GLMM, families
from marginalize.model.links import ETA, REAL, Link, Linked, Range, read_link
from marginalize.symbolic.building import locked, names_in, substitute, symbol
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.numbers import Floats

FORMAT, VERSIONS = "marginalize fit", (1, 2)
MAX_TERMS = 2000  # of one predictor, and also parameters
MAX_BLOCK = 40  # correlated effects of one grouping factor


@locked
def read_fit(path: Any) -> Fit:
    """The fit that R's `write_fit` saved at `path`. `marginalize r-exporter` prints that function.

    The example reads a file that comes with the source, so run it in a checkout.

    >>> import marginalize as mg
    >>> mg.read_fit("examples/toenail-fit.json").effects
    ('b_patientID',)
    """
    text = read_text(path)
    try:
        content = json.loads(text, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not a fit file, as it is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ModelError(
            f"{path} is not a fit file: make one in R with write_fit, from `marginalize r-exporter`"
        )
    if (version := content.get("version")) not in VERSIONS:
        found = f"{version:g}" if isinstance(version, float) else repr(version)[:20]
        raise ModelError(
            f"{path} has version {found} of the fit format, but this marginalize reads up to {VERSIONS[-1]}"
        )
    try:
        return _fit(Node(content, ""))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _fit(file: Node) -> Fit:
    names = file["parameters"]["names"].texts(MAX_TERMS)
    estimates = dict(zip(names, file["parameters"]["estimates"].numbers(len(names)), strict=True))
    cov = file["parameters"]["covariance"].square(len(names), missing=True)
    ranges, levels, columns = _covariates(file["covariates"])
    laws = [_law(block, estimates) for block in file["effects"].items(MAX_TERMS)]
    effects = [effect.name for law in laws for effect in law.effects]
    covariates = {*ranges, *factor_of(levels)}
    if len({*names, *effects, *covariates}) < len(names) + len(effects) + len(covariates):
        raise ModelError("the names of the parameters, effects and covariates must all differ")

    checks, multipliers = encode(columns, covariates, levels), {*names, *effects}
    predictors = {
        part: sympy.Add(
            *(
                _term(term, multipliers, checks, size_of(columns) if columns else None)
                for term in file["predictors"][part].items(MAX_TERMS)
            )
        )
        for part in ("mean", "zero", "dispersion")
        if part == "mean" or part in file["predictors"]
    }
    family = _family(file["family"], predictors.get("dispersion"))
    model = GLMM(
        predictors["mean"], link=_link(file["link"]), family=family, random=laws, zero=predictors.get("zero")
    )
    if stray := model.names.difference(names, covariates):
        raise ModelError(f"{min(stray)} is neither a parameter nor a covariate")
    restrictions = {
        item["name"].text(): _column(item["zero"], checks) for item in file["restrictions"].items(MAX_TERMS)
    }
    used = model.names | names_in(*restrictions.values())
    kept = [index for index, name in enumerate(names) if name in model.names]
    groups: dict[str, list[str]] = {}
    for block in file["effects"].items():
        groups.setdefault(block["group"].text(), []).extend(block["names"].texts())
    described: dict[str, Any] = {"cov": cov[np.ix_(kept, kept)], "notes": file["notes"].texts()}
    if file["version"].value == 1:
        described |= _from_version_1(file, groups)
    else:
        described |= _from_version_2(file, [names[index] for index in kept])
    return Fit(
        model,
        {names[index]: estimates[names[index]] for index in kept},
        ranges={name: ends for name, ends in ranges.items() if name in used},
        levels=levels,
        restrictions=restrictions,
        omits=file["omits"].texts() if "omits" in file else (),
        units=file["units"].text() if "units" in file else None,
        source=file["source"].text(),
        groups=groups,
        **described,
    )


def _from_version_2(file: Node, parameters: list[str]) -> dict[str, Any]:
    groups = {group["name"].text(): group for group in file["groups"].items(MAX_TERMS)}
    derivatives = {}
    if "satterthwaite" in file["parameters"]:
        stored = file["parameters"]["satterthwaite"]
        names = stored["coefficients"].texts(MAX_TERMS)
        places = np.array([[name == own for name in names] for own in parameters], float)
        for name in stored["derivatives"].mapping().keys() & set(parameters):
            derivatives[name] = places @ stored["derivatives"][name].square(len(names)) @ places.T
    return {
        "response": file["response"].text(),
        "categories": file["family"]["categories"].texts() if "categories" in file["family"] else (),
        "nested": {name: group["within"].texts(MAX_TERMS) for name, group in groups.items()},
        "per_row": [name for name, group in groups.items() if group["per_row"].flag()],
        "cov_derivatives": dict(sorted(derivatives.items())),
    }


def _from_version_1(file: Node, groups: dict[str, list[str]]) -> dict[str, Any]:
    """What version 2 records, as far as the formula shows it, and what that exporter got wrong."""
    fitter, _, formula = file["source"].text().partition(": ")
    family, link, notes = file["family"]["name"].text(), file["link"]["name"].text(), file["notes"].texts()
    parts = {name: set(name.strip("()").replace("(", "").replace(")", "").split(":")) for name in groups}
    found: dict[str, Any] = {
        "response": formula.partition(" ~ ")[0] or None,
        "nested": {name: [other for other in groups if parts[other] < parts[name]] for name in groups},
    }
    if len(groups) > 1:
        notes.append(
            "this file knows only the nesting that its formula shows: for an ICC, export the fit again"
        )
    if fitter.startswith("lme4") and (
        family in ("Gamma", "inverse.gaussian") or (family == "gaussian" and link != "identity")
    ):
        nearest = family.replace("inverse.gaussian", "Gamma"), link.replace("1/mu^2", "log")
        found["unusable_variance"] = (
            f"glmer's variance of the effects cannot be trusted for the {family} family, so this fit gives "
            "only the target at b = 0. For the others, fit in R: "
            f'glmmTMB::glmmTMB({formula}, data, family = {nearest[0]}(link = "{nearest[1]}"))'
        )
        notes = [note for note in notes if "scale that lme4" not in note]
    if fitter.startswith("lme4 2") and re.search(r"\b(cs|ar1)\(", formula):
        found["cov"] = None
        notes.append(
            "the covariance in this file is wrong for cs() and ar1(), and is not used: export the fit again"
        )
    return {**found, "notes": notes}


def _covariates(listed: Node) -> tuple[dict[str, Floats], dict[str, list[str]], Columns]:
    """The ranges, the levels, and the made-up rows."""
    ranges, levels, columns = {}, {}, Columns()
    for covariate in listed.items(MAX_TERMS):
        name, check = covariate["name"].text(), covariate["check"]
        if "levels" in covariate:
            levels[name] = covariate["levels"].texts()
        if "range" in covariate or name not in levels:
            ranges[name] = covariate["range"].numbers(2)
        columns[name] = np.array(check.texts(), dtype=object) if name in levels else check.numbers()
        if not 0 < len(columns[name]) == size_of(columns):
            raise check.wrong("as long as the other covariates' checks, and not empty")
    return ranges, levels, columns


def _column(text: Node, checks: dict[str, Floats]) -> Expr:
    if stray := names_in(column := text.expr()).difference(checks):
        raise ModelError(f"{text.place}: {min(stray)} is not a covariate")
    return column


def _require_agreement(what: str, got: Floats, want: Floats) -> None:
    if not reproduces(got, want):
        raise ModelError(f"{what} does not reproduce the values that the fitter used")


def _term(term: Node, multipliers: set[str], checks: dict[str, Floats], size: int | None) -> Expr:
    column = _column(term["column"], checks)
    want = term["check"].numbers(size, missing=True)
    defined = ~np.isnan(want)  # a made-up row may lie outside the domain of log(end - start)
    got = np.broadcast_to(evaluate(column, checks), want.shape)
    _require_agreement(f"the column {term['name'].text()}", got[defined], want[defined])
    if "multiplier" not in term:
        return column
    if (name := term["multiplier"].text()) not in multipliers:
        raise term["multiplier"].wrong("a parameter or an effect")
    return symbol(name) * column


def _law(block: Node, estimates: dict[str, float]) -> Normal:
    names = block["names"].texts(MAX_BLOCK)
    rows = [[entry.expr() for entry in row.items(MAX_BLOCK)] for row in block["covariance"].items(MAX_BLOCK)]
    law = Normal(names, cov=rows)
    if stray := names_in(law).difference(estimates):
        raise ModelError(f"{block.place}: {min(stray)} is not a parameter")
    want = block["check"].square(len(names), missing=True)
    got, reported = matrices(law.matrix, estimates)[0], ~np.isnan(want)
    _require_agreement(f"the covariance of {', '.join(names)}", got[reported], want[reported])
    return law


def _link(described: Node) -> Link:
    link, at = read_link(described["name"].text()), described["at"].numbers()
    if link.names:
        raise described["name"].wrong("a link without parameters")
    _require_agreement(
        f"the link {link.name}", evaluate(link.formula, {ETA.name: at}), described["check"].numbers(len(at))
    )
    return link


class _PositiveMean(families.Family):
    """A family of which the file holds only that the linked value is its mean."""

    name = "positive (mean only)"

    def variance(self, at: Linked) -> Expr:
        raise ModelError("only the mean of this glmmTMB family is exported, so it has no variance or ICC")


class _RealMean(_PositiveMean):
    name = "real (mean only)"

    @property
    def linked_range(self) -> Range:
        return REAL


def _family(described: Node, dispersion: Expr | None) -> families.Family:
    name = described["name"].text()
    if name in ("binomial", "betabinomial"):
        return families.Bernoulli()  # as in R, the mean is that of one trial
    if name in ("compois", "lognormal", "nbinom12", "t"):
        return _RealMean() if name == "t" else _PositiveMean()
    if name == "ordinal":
        return families.Ordinal([cut.expr() for cut in described["parameters"]["cuts"].items(MAX_TERMS)])
    given = {} if dispersion is None else {"dispersion": dispersion}
    keywords = described["parameters"].mapping() if "parameters" in described else {}
    parameters = {keyword: substitute(described["parameters"][keyword].expr(), given) for keyword in keywords}
    if name == "genpois":
        return families.Custom(symbol("mu") * parameters.get("dispersion", S.One), range=(0, None))
    return families.named(name, **parameters)
