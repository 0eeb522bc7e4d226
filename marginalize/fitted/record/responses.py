"""The left side of a fit's formula: undoing a transformation, and reading it from data."""

import re
from functools import lru_cache

import numpy as np
import sympy
from sympy import Expr, S

from marginalize.data.columns import Columns
from marginalize.errors import ModelError
from marginalize.fitted.design.doubles import evaluate
from marginalize.fitted.design.encoding import encode, require_columns
from marginalize.model import GLMM, families
from marginalize.model.files.typed_calls import split
from marginalize.model.links import ETA, MU
from marginalize.symbolic.building import locked, names_in, substitute, symbol
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.polynomials import linear

_COUNTED = (
    "cbind(",
    "p(",
    "prop(",
    "proportion(",
)  # successes and failures in R; successes and trials in Bambi
_LEVEL = re.compile(r"""`?(?P<factor>.+?)`? (?P<test>[=!])= (?P<quote>["'])(?P<level>.*)(?P=quote)""")
_INDICATOR = re.compile(r"(?P<factor>[^\[(]+)\[(?P<level>.*)\]")


def bare(response: str) -> str:
    """Without what R's and Python's formulas wrap around an expression."""
    text = re.sub(r"\b(np|numpy)\.", "", response.strip())
    return text[2:-1] if text.startswith("I(") and text.endswith(")") else text


@lru_cache(maxsize=16)
@locked
def untransformed(model: GLMM, response: str | None) -> tuple[GLMM, str]:
    """The model of y, and its name, from a linear mixed model of a logarithm or square root of a y + c.

    Given the effects the transformed response is normal, so the mean and variance of y have formulas.
    """
    if type(model.family) is not families.Gaussian or model.link.formula != ETA or model.zero is not None:
        raise ModelError("backtransform is for a Gaussian response with the identity link")
    if response is None:
        raise ModelError("backtransform needs the fit's response, such as response='log(y)'")
    refusal = ModelError(
        f"backtransform undoes log, log1p, log2, log10 and sqrt of one column, not {response}"
    )
    try:
        expr = to_expr(bare(response))
    except ModelError:
        raise refusal from None
    expr = expr.replace(lambda part: part.func.__name__ == "log1p", lambda part: sympy.log(1 + part.args[0]))
    cores = [
        part for part in sympy.preorder_traversal(expr) if part.free_symbols and _is_transformation(part)
    ]
    if len(expr.free_symbols) != 1 or len(cores) != 1:
        raise refusal
    (y,), (core,), z = expr.free_symbols, cores, sympy.Dummy(real=True)
    outer, inner = linear(expr.xreplace({core: z}), [z]), linear(core.args[0], [y])
    if not outer or not inner or outer.intercept.has(y) or outer.slope.has(y):
        raise refusal
    centre, sd = (MU - outer.intercept) / outer.slope, model.family.values[0] / abs(outer.slope)
    if core.is_Pow:
        mean, variance = centre**2 + sd**2, 4 * centre**2 * sd**2 + 2 * sd**4
    else:
        mean = sympy.exp(centre + sd**2 / 2)
        variance = mean**2 * (sympy.exp(sd**2) - 1)
    family: families.Family = families.Custom(
        variance / inner.slope**2, (mean - inner.intercept) / inner.slope
    )
    predictor = model.predictor
    if not core.is_Pow and inner.intercept == 0 and inner.slope > 0:
        family = families.LogNormal(sd)
        predictor = sympy.expand_mul(substitute(centre, {MU.name: predictor}), deep=False) - sympy.log(
            inner.slope
        )
    return GLMM(predictor, link="identity", family=family, random=model.random), y.name


def _is_transformation(part: Expr) -> bool:
    return part.func is sympy.log or (part.is_Pow and part.exp == S.Half)


@locked
def observed(response: str, columns: Columns) -> tuple[Floats, Floats]:
    """Each row's response and its number of trials, for a column, an expression, a level or R's cbind."""
    text = response if response in columns else bare(response)
    if text not in columns and (match := _LEVEL.fullmatch(text) or _INDICATOR.fullmatch(text)):
        require_columns(columns, [match["factor"]])
        labels = np.array(list(map(str, columns[match["factor"]].tolist())))
        if match["level"] not in labels:
            raise ModelError(f"no row of the data has {match['factor']} = {match['level']}")
        hits = (labels == match["level"]) != (match.groupdict().get("test") == "!")
        return hits.astype(float), np.ones(len(hits))
    texts = split(text.partition("(")[2][:-1], ",") if text.startswith(_COUNTED) else [text]
    parts = [symbol(own) if own in columns else to_expr(own) for own in texts]
    values = encode(columns, names_in(*parts), {})
    first, *rest = (evaluate(part, values) for part in parts)
    return (first, first * text.startswith("cbind") + rest[0]) if rest else (first, np.ones_like(first))
