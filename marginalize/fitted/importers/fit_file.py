"""Reading the JSON that `write_fit` writes, and checking that it reproduces the fit."""

import json
import math
from dataclasses import dataclass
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
from marginalize.model import GLMM, families
from marginalize.model.links import ETA, REAL, Link, Linked, Range, read_link
from marginalize.symbolic.building import SYMPY_LOCK, names_in, substitute, symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.numbers import Floats

FORMAT, VERSION = "marginalize fit", 1
MAX_TERMS = 2000  # of one predictor, and also parameters
MAX_BLOCK = 40  # correlated effects of one grouping factor


@dataclass(frozen=True)
class _Node:
    """A JSON value that knows where in the file it is."""

    value: Any
    place: str

    def wrong(self, wanted: str) -> ModelError:
        return ModelError(f"{self.place or 'the file'} must be {wanted}")

    def __contains__(self, key: str) -> bool:
        return self.mapping().get(key) is not None

    def __getitem__(self, key: str) -> "_Node":
        place = f"{self.place}.{key}" if self.place else key
        if key not in self:
            raise ModelError(f"{place} is missing")
        return _Node(self.value[key], place)

    def mapping(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise self.wrong("an object")
        return self.value

    def items(self, limit: int = 100_000) -> list["_Node"]:
        if not isinstance(self.value, list) or len(self.value) > limit:
            raise self.wrong(f"a list of at most {limit:,} items")
        return [_Node(item, f"{self.place}[{index}]") for index, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.wrong("text")
        return self.value

    def texts(self, limit: int = 100_000) -> list[str]:
        return [item.text() for item in self.items(limit)]

    def expr(self) -> Expr:
        text = self.text()
        try:
            return to_expr(text)
        except ModelError as error:
            raise ModelError(f"{self.place}: {error}") from None

    def numbers(self, size: int | None = None, *, missing: bool = False) -> Floats:
        values = self.value
        if not isinstance(values, list) or len(values) != (len(values) if size is None else size):
            raise self.wrong(f"a list of {'some' if size is None else size} numbers")
        if not all(
            (type(value) is float and math.isfinite(value)) or (missing and value is None) for value in values
        ):
            raise self.wrong("a list of finite numbers")
        return np.array(values, dtype=float)

    def square(self, size: int, *, missing: bool = False) -> Floats:
        if len(rows := self.items()) != size:
            raise self.wrong(f"a matrix with {size} rows")
        return np.array([row.numbers(size, missing=missing) for row in rows]).reshape(size, size)


def read_fit(path: Any) -> Fit:
    """The fit that R's `write_fit` saved. `marginalize r-exporter` prints that function."""
    text = read_text(path)
    try:
        content = json.loads(text, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not a fit file, as it is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ModelError(
            f"{path} is not a fit file: make one in R with write_fit, from `marginalize r-exporter`"
        )
    if (version := content.get("version")) != VERSION:
        found = f"{version:g}" if isinstance(version, float) else repr(version)[:20]
        raise ModelError(
            f"{path} has version {found} of the fit format, but this marginalize reads version {VERSION}"
        )
    try:
        with SYMPY_LOCK:
            return _fit(_Node(content, ""))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _fit(file: _Node) -> Fit:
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
    return Fit(
        model,
        {names[index]: estimates[names[index]] for index in kept},
        cov[np.ix_(kept, kept)],
        ranges={name: ends for name, ends in ranges.items() if name in used},
        levels=levels,
        restrictions=restrictions,
        omits=file["omits"].texts() if "omits" in file else (),
        units=file["units"].text() if "units" in file else None,
        source=file["source"].text(),
        notes=file["notes"].texts(),
    )


def _covariates(listed: _Node) -> tuple[dict[str, Floats], dict[str, list[str]], Columns]:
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


def _column(text: _Node, checks: dict[str, Floats]) -> Expr:
    if stray := names_in(column := text.expr()).difference(checks):
        raise ModelError(f"{text.place}: {min(stray)} is not a covariate")
    return column


def _require_agreement(what: str, got: Floats, want: Floats) -> None:
    if not reproduces(got, want):
        raise ModelError(f"{what} does not reproduce the values that the fitter used")


def _term(term: _Node, multipliers: set[str], checks: dict[str, Floats], size: int | None) -> Expr:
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


def _law(block: _Node, estimates: dict[str, float]) -> Normal:
    names = block["names"].texts(MAX_BLOCK)
    rows = [[entry.expr() for entry in row.items(MAX_BLOCK)] for row in block["covariance"].items(MAX_BLOCK)]
    law = Normal(names, cov=rows)
    if stray := names_in(law).difference(estimates):
        raise ModelError(f"{block.place}: {min(stray)} is not a parameter")
    what = f"the covariance of {', '.join(names)}"
    _require_agreement(what, matrices(law.matrix, estimates)[0], block["check"].square(len(names)))
    return law


def _link(described: _Node) -> Link:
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


def _family(described: _Node, dispersion: Expr | None) -> families.Family:
    name = described["name"].text()
    if name in ("binomial", "betabinomial"):
        return families.Bernoulli()  # as in R, the mean is that of one trial
    if name in ("compois", "lognormal", "nbinom12", "t"):
        return _RealMean() if name == "t" else _PositiveMean()
    given = {} if dispersion is None else {"dispersion": dispersion}
    keywords = described["parameters"].mapping() if "parameters" in described else {}
    parameters = {keyword: substitute(described["parameters"][keyword].expr(), given) for keyword in keywords}
    if name == "genpois":
        return families.Custom(symbol("mu") * parameters.get("dispersion", S.One), range=(0, None))
    return families.named(name, **parameters)
