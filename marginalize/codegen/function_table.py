"""The functions of generated code: one row each, with its spelling in each language and its error bound.

A function with no row is refused by name. Errors are counted in units of 2**-53, which is one rounding.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sympy import Expr, S, pi, sqrt

from marginalize.codegen import helper_functions, slopes
from marginalize.codegen.routine import Guarded, Routine, Select, call, compare
from marginalize.codegen.slopes import Abs, Max, Min, Phi, exp, expm1, log, log1p, phi

_GAMMA_LIMIT = 171  # beyond it gamma overflows, and a ratio of gammas would pass for 0
_FAR = 40  # exp(-40) is below one rounding


@dataclass(frozen=True)
class Row:
    """A language with no spelling takes `inline` or `helper`. An `expansion` always replaces the call."""

    spellings: Mapping[str, str] = field(default_factory=dict)  # in which {all} stands for all the arguments
    slope: Callable[..., Any] | None = None  # from enclosures, a bound on each partial derivative's size
    roundings: int = 4  # its own relative error
    scaling: int = 0  # a further error, as if the arguments had been rounded so many times
    absolute: Callable[..., Expr] | None = None  # a further error, from the value and the arguments
    inline: Callable[..., Expr] | None = None
    helper: Callable[..., Routine] | None = None
    expansion: Callable[..., Expr] | None = None


def _named(name: str, numpy: str = "") -> dict[str, str]:
    return _spelt(f"np.{numpy or name}", name, name)


def _spelt(python: str, r: str = "", c: str = "") -> dict[str, str]:
    given = {"Python": python, "R": r, "C": c}
    return {language: text if "(" in text else f"{text}({{all}})" for language, text in given.items() if text}


def _step(x: Expr, at_zero: Expr = S.Half) -> Expr:
    return Select(compare(x, ">", 0), 1, Select(compare(x, "<", 0), 0, Guarded(at_zero, compare(x, "==", 0))))


def _log_cloglog(z: Expr) -> Expr:
    near = Select(compare(z, "<", 0), log(-expm1(-exp(z))), log1p(-exp(-exp(z))))
    return Select(compare(z, "<", -_FAR), z, near)


def _student(x: Expr, df: Expr) -> Expr:
    tails = call("pbeta", df / (df + x**2), df / 2, S.Half) / 2
    centre = S.Half + call("sign", x) * call("pbeta", x**2 / (df + x**2), S.Half, df / 2) / 2
    return Select(compare(x, "<", -2), tails, Select(compare(x, ">", 2), 1 - tails, centre))


TABLE: dict[str, Row] = {
    # Exact, so that errors pass through them unchanged.
    "Abs": Row(_spelt("np.abs", "abs", "fabs"), lambda x: 1, roundings=0),
    # C's fmax and fmin would drop a NaN.
    "Max": Row(_spelt("np.maximum", "pmax", "(isunordered({all}) ? NAN : fmax({all}))")),
    "Min": Row(_spelt("np.minimum", "pmin", "(isunordered({all}) ? NAN : fmin({all}))")),
    "Heaviside": Row(expansion=_step),
    "sign": Row(expansion=lambda x: Select(compare(x, "<", 0), -1, _step(x, S.Zero))),
    # Elementary functions.
    "exp": Row(_named("exp"), lambda x: exp(x.high)),
    "expm1": Row(_named("expm1"), lambda x: exp(x.high)),
    "log": Row(_named("log"), lambda x: 1 / x.least),
    "log1p": Row(_named("log1p"), lambda x: 1 / Max(1 + x.low, 0)),
    "sin": Row(_named("sin"), lambda x: 1),
    "cos": Row(_named("cos"), lambda x: Min(1, x.most)),
    "tan": Row(_named("tan"), lambda x: Max(Abs(call("cos", x.value)) - x.radius, 0) ** -2, roundings=8),
    "cot": Row(expansion=lambda x: call("cos", x) / call("sin", x)),
    "sinh": Row(_named("sinh"), lambda x: call("cosh", x.most)),
    "cosh": Row(_named("cosh"), lambda x: call("sinh", x.most)),
    "tanh": Row(_named("tanh"), lambda x: Min(1, 4 * exp(-2 * x.least))),
    "asin": Row(_named("asin", "arcsin"), slopes.arcsine_slope),
    "acos": Row(_named("acos", "arccos"), slopes.arcsine_slope),
    "atan": Row(_named("atan", "arctan"), lambda x: 1 / (1 + x.least**2)),
    "atan2": Row(_named("atan2", "arctan2"), slopes.atan2_slopes),
    "asinh": Row(_named("asinh", "arcsinh"), lambda x: 1 / Max(1, x.least)),
    "atanh": Row(_named("atanh", "arctanh"), lambda x: slopes.arcsine_slope(x) ** 2),
    # Links and the normal law.
    "expit": Row(
        slope=lambda x: exp(-x.least),
        roundings=6,
        absolute=lambda y, x: slopes.flushed(exp(x), y),
        inline=lambda x: 1 / (1 + exp(-x)),
    ),
    "softplus": Row(
        slope=lambda x: exp(Min(x.high, 0)), roundings=9, inline=lambda x: Max(x, 0) + log1p(exp(-Abs(x)))
    ),
    "phi": Row(
        slope=lambda x: x.most * phi(x.least),
        roundings=6,
        scaling=1,
        inline=lambda x: exp(-(x**2) / 2) / sqrt(2 * pi),
    ),
    "Phi": Row(
        _spelt("special.ndtr", "pnorm"),
        lambda x: phi(x.least),
        roundings=12,
        scaling=3,
        absolute=lambda y, x: slopes.flushed(phi(x), y),
        inline=lambda x: call("erfc", -x / sqrt(2)) / 2,
    ),
    "log_Phi": Row(
        _spelt("special.log_ndtr", "pnorm({0}, log.p = TRUE)"),
        lambda x: Select(compare(x.low, ">", 0), 2 * phi(x.least), 1 + x.most),
        roundings=20,
        scaling=3,
        absolute=lambda y, x: slopes.flushed(phi(x), -y),
        helper=helper_functions.log_normal_cdf,
    ),
    "mills": Row(
        {"Python": "(1.2533141373155003*special.erfcx(0.7071067811865476*({0})))"},
        lambda x: Max(x.low, 0) ** -2,
        roundings=16,
        helper=helper_functions.mills_ratio,
    ),
    # R has erf by way of the gamma law. Near 0 the square would underflow, so the slope serves.
    "erf": Row(
        _spelt(
            "special.erf",
            "ifelse(abs({0}) < 1e-9, {0}*1.1283791670955126, sign({0})*pgamma(({0})^2, 0.5))",
            "erf",
        ),
        lambda x: 2 * exp(-(x.least**2)),
        roundings=32,
    ),
    "erfinv": Row(
        _spelt(
            "special.erfinv",
            "ifelse(abs({0}) < 1e-9, {0}/1.1283791670955126, sign({0})*ifelse(abs({0}) < 0.5, "
            "sqrt(qgamma(abs({0}), 0.5)), -qnorm((1 - abs({0}))/2)/sqrt(2)))",
        ),
        lambda x: exp(call("erfinv", Min(x.most, 1)) ** 2),
        roundings=1000,  # for R's qgamma
        scaling=4,
    ),
    "erfc": Row({"C": "erfc({0})"}, expansion=lambda x: 2 * Phi(-sqrt(2) * x)),
    "OwenT": Row(
        slope=slopes.owen_slopes,
        roundings=64,
        scaling=2,
        absolute=lambda *_: slopes.UNDERFLOWS,
        helper=helper_functions.owen_t,
    ),
    "Phi2": Row(
        slope=slopes.bivariate_slopes,
        roundings=2000,
        absolute=slopes.bivariate_cancellation,
        helper=helper_functions.bivariate_cdf,
    ),
    # The gamma function and its kin.
    "gamma": Row(
        slope=slopes.gamma_slope,
        roundings=16,
        scaling=4,
        inline=lambda x: Guarded(call("tgamma", x), compare(Abs(x), "<", _GAMMA_LIMIT)),
    ),
    "loggamma": Row(
        slope=lambda x: log1p(x.most) + 1 / x.least,
        roundings=8,
        absolute=lambda *_: S(16),
        inline=lambda x: Guarded(call("lgamma", x), compare(x, ">", 0)),
    ),
    "factorial": Row(expansion=lambda x: call("gamma", x + 1)),
    "beta": Row(expansion=lambda a, b=None: exp(slopes.log_beta(a, a if b is None else b))),
    "binomial": Row(expansion=lambda n, k: exp(-slopes.log_beta(k + 1, n - k + 1)) / (n + 1)),
    "polygamma": Row(
        slope=slopes.polygamma_slopes,
        roundings=64,
        absolute=lambda y, n, x: Select(compare(n, ">", 0), slopes.UNDERFLOWS, 64),
        helper=helper_functions.polygamma,
    ),
    "besselk": Row(
        slope=slopes.bessel_slopes,
        roundings=1000,
        absolute=lambda y, nu, x: 8 * y * (x + Abs(nu * call("asinh", nu / x))) + slopes.UNDERFLOWS,
        helper=helper_functions.bessel_k,
    ),
    # Distribution functions.
    "qnorm": Row(
        _spelt("special.ndtri", "qnorm"),
        slopes.quantile_slope,
        roundings=16,
        absolute=lambda *_: S(16),
        helper=helper_functions.normal_quantile,
    ),
    "pgamma": Row(
        _spelt("special.gammainc({1}, np.maximum({0}, 0.0))", "pgamma"),
        partial(slopes.incomplete_gamma_slopes, "pgamma"),
        roundings=400,
        absolute=slopes.incomplete_gamma_error,
        helper=helper_functions.gamma_cdf,
    ),
    "upper_pgamma": Row(
        _spelt("special.gammaincc({1}, np.maximum({0}, 0.0))", "pgamma({all}, lower.tail = FALSE)"),
        partial(slopes.incomplete_gamma_slopes, "upper_pgamma"),
        roundings=400,
        absolute=slopes.incomplete_gamma_error,
        helper=helper_functions.gamma_survival,
    ),
    "uppergamma": Row(
        slope=slopes.upper_gamma_slopes,
        roundings=400,
        absolute=lambda y, a, x: slopes.incomplete_gamma_error(y, x, a),
        helper=helper_functions.upper_gamma,
    ),
    "E1": Row(expansion=lambda x: call("uppergamma", 0, x)),
    "pbeta": Row(
        _spelt("special.betainc({1}, {2}, np.clip({0}, 0.0, 1.0))", "pbeta"),
        slopes.incomplete_beta_slopes,
        roundings=400,
        scaling=8,
        absolute=slopes.incomplete_beta_error,
    ),
    "pt": Row(expansion=_student),
    # What logarithms are written in.
    "plain_exp": Row(expansion=exp),
    "exp_difference": Row(expansion=lambda a, b: exp(a - b)),
    "log_abs": Row(expansion=lambda x: log(Abs(x))),
    "logaddexp": Row(expansion=lambda a, b: Max(a, b) + call("softplus", -Abs(a - b))),
    "log_softplus": Row(expansion=lambda z: Select(compare(z, "<", -_FAR), z, log(call("softplus", z)))),
    "log_cloglog": Row(expansion=_log_cloglog),
    "log_pgamma": Row(expansion=lambda x, a: log(call("pgamma", x, a))),
    "log_upper_pgamma": Row(expansion=lambda x, a: log(call("upper_pgamma", x, a))),
    "log_pt": Row(expansion=lambda x, df: log(_student(x, df))),
    "rounded": Row(inline=lambda x: x),
    # For the generator's own use.
    "minus": Row(inline=lambda x, y: x - y),
    "sqrt": Row(_named("sqrt")),
    "floor": Row(_named("floor")),
    "acosh": Row(_named("acosh", "arccosh")),
    "isfinite": Row(_spelt("np.isfinite", "is.finite", "isfinite")),
    "lgamma": Row(_spelt("special.gammaln", "lgamma", "lgamma")),
    "tgamma": Row(_spelt("special.gamma", "gamma", "tgamma")),
}


def library_names(language: str) -> list[str]:
    """The functions of a language's own that generated code may call."""
    templates = " ".join(row.spellings.get(language, "") for row in TABLE.values())
    return sorted(set(re.findall(r"([\w.]+)\(", templates)))
