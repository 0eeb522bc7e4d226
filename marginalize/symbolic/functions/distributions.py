"""R's distribution functions, and the incomplete gamma functions behind them, as SymPy functions.

Their derivatives in a shape have no standard form, so each is an expectation of the law's score.
"""

from typing import Any

import sympy
from sympy import Expr, S, Symbol, exp, log, sqrt

from marginalize.symbolic import special
from marginalize.symbolic.functions.base import Phi, Primitive, RealFunction, phi


def _variable(stem: str, *parts: Expr) -> Symbol:
    """A variable of integration that captures no name of the parts."""
    from marginalize.symbolic.nodes.binding import fresh_name

    return Symbol(fresh_name(stem, (own.name for part in parts for own in part.atoms(Symbol))), real=True)


def _mean(integrand: Expr, law: str, effect: Symbol, *parameters: Expr) -> Expr:
    # The laws and the node are built on these functions, so they are imported late.
    from marginalize.symbolic import laws
    from marginalize.symbolic.nodes.expectation import Expectation

    return Expectation(integrand, getattr(laws, law).build([effect], *parameters))


def _on_support(density: Expr, *edges: tuple[Expr, Expr]) -> Expr:
    """The slope of a distribution function, given the distance inside each edge and the shape there.

    At an edge there is a slope, zero, only if the shape is above 1.
    """
    inside = sympy.And(*(distance > 0 for distance, _ in edges))
    flat = sympy.Or(*((distance < 0) | ((distance <= 0) & (shape > 1)) for distance, shape in edges))
    return sympy.Piecewise((density, inside), (0, flat))


class qnorm(RealFunction):
    """qnorm(p): the standard normal quantile function, for 0 < p < 1.

    >>> import marginalize as mg
    >>> mg.qnorm(0.975).evalf(7)
    1.959964
    """

    numeric = special.normal_quantile
    latex_name = r"\Phi^{-1}"

    @classmethod
    def eval(cls, p: Expr) -> Expr | None:
        if p.is_Rational and not 0 < p < 1:
            return S.NaN
        return p.args[0] if isinstance(p, Phi) else S.Zero if p is S.Half else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / phi(self)


class pgamma(RealFunction):
    """pgamma(x, shape): the gamma distribution function with scale 1. It is 0 for x <= 0.

    >>> import marginalize as mg
    >>> mg.pgamma(2, 3).evalf(7)
    0.3233236
    """

    numeric = special.gamma_cdf
    latex_name = r"\operatorname{pgamma}"

    @classmethod
    def eval(cls, x: Expr, shape: Expr) -> Expr | None:
        if shape.is_nonpositive:
            return S.NaN
        return S.Zero if x.is_nonpositive and shape.is_positive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        x, shape = self.args
        if argindex == 1:
            return _on_support(x ** (shape - 1) * exp(-x) / sympy.gamma(shape), (x, shape))
        w = _variable("w", x, shape)
        return _mean((log(w) - sympy.polygamma(0, shape)) * sympy.Heaviside(x - w), "Gamma", w, shape, S.One)


class upper_pgamma(Primitive):
    """1 - pgamma(x, shape), as back ends write it to keep the upper tail."""


class pbeta(RealFunction):
    """pbeta(x, a, b): the beta distribution function. It is 0 for x <= 0, and 1 for x >= 1.

    >>> import marginalize as mg
    >>> mg.pbeta(0.5, 2, 3).evalf(7)
    0.6875000
    """

    numeric = special.beta_cdf
    latex_name = r"\operatorname{pbeta}"

    @classmethod
    def eval(cls, x: Expr, a: Expr, b: Expr) -> Expr | None:
        if a.is_nonpositive or b.is_nonpositive:
            return S.NaN
        if not (a.is_positive and b.is_positive):
            return None
        return S.Zero if x.is_nonpositive else S.One if (1 - x).is_nonpositive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        x, a, b = self.args
        if argindex == 1:
            return _on_support(x ** (a - 1) * (1 - x) ** (b - 1) / sympy.beta(a, b), (x, a), (1 - x, b))
        u = _variable("u", *self.args)
        part, shape = (u, a) if argindex == 2 else (1 - u, b)
        score = log(part) - sympy.polygamma(0, shape) + sympy.polygamma(0, a + b)
        return _mean(score * sympy.Heaviside(x - u), "Beta", u, a, b)


class pt(RealFunction):
    """pt(x, df): the distribution function of Student's t.

    >>> import marginalize as mg
    >>> mg.pt(2, 5).evalf(7)
    0.9490303
    """

    numeric = special.t_cdf
    latex_name = r"\operatorname{pt}"

    @classmethod
    def eval(cls, x: Expr, df: Expr) -> Expr | None:
        return S.NaN if df.is_nonpositive else S.Half if x is S.Zero and df.is_positive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        x, df = self.args
        if argindex == 1:
            return (1 + x**2 / df) ** (-(df + 1) / 2) / (sqrt(df) * sympy.beta(S.Half, df / 2))
        # With W ~ Gamma(df/2), pt(x, df) is E[Phi(x sqrt(2 W/df))].
        w = _variable("w", x, df)
        z = x * sqrt(2 * w / df)
        score = (log(w) - sympy.polygamma(0, df / 2)) / 2
        return _mean((Phi(z) - S.Half) * score - z * phi(z) / (2 * df), "Gamma", w, df / 2, S.One)

    def _eval_is_extended_positive(self) -> bool | None:
        return self._eval_is_extended_real()


class uppergamma(RealFunction):
    """uppergamma(a, x): the upper incomplete gamma function, for any real a and x > 0.

    SymPy's function of this name multiplies itself out for whole a, into exponential integrals of any order.
    """

    numeric = special.upper_gamma
    latex_name = r"\Gamma"

    @classmethod
    def eval(cls, a: Expr, x: Expr) -> Expr | None:
        if x is S.Zero and a.is_positive:
            return sympy.gamma(a)
        return S.NaN if x.is_negative else E1(x) if a is S.Zero else None

    def fdiff(self, argindex: int = 1) -> Expr:
        a, x = self.args
        if argindex == 2:
            return -(x ** (a - 1)) * exp(-x)
        w = _variable("w", a, x)
        return exp(-x) * _mean((x + w) ** (a - 1) * log(x + w), "Gamma", w, S.One, S.One)


class E1(RealFunction):
    """E1(x): the exponential integral, uppergamma(0, x), for x > 0."""

    numeric = special.exponential_integral
    latex_name = "E_1"

    @classmethod
    def eval(cls, x: Expr) -> Any:
        return S.NaN if x.is_nonpositive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return -exp(-self.args[0]) / self.args[0]
