"""The links and normal probabilities of mixed models, as SymPy functions."""

from collections.abc import Callable
from typing import Any, ClassVar

import sympy
from sympy import Expr, S, atan, exp, pi, sqrt

from marginalize.symbolic import special


class RealFunction(sympy.Function):
    """A real function whose value comes from `special`, never from mpmath's function of the same name."""

    numeric: ClassVar[Callable[..., Any]]
    latex_name: ClassVar[str]

    def _eval_evalf(self, prec: int) -> Expr | None:
        rough = [arg.evalf(5) for arg in self.args]
        if not all(value.is_Number and value.is_finite for value in rough):
            return None
        # In a Gaussian tail a relative error in z grows by z**2.
        bits = prec + 30 + 2 * max(int(abs(value)).bit_length() for value in rough)
        with special.context(bits) as ctx:
            arguments = [ctx.make_mpf(sympy.Float(arg.evalf(ctx.dps), ctx.dps)._mpf_) for arg in self.args]
            return sympy.Float._new(type(self).numeric(ctx, *arguments)._mpf_, prec)

    def _eval_is_extended_real(self) -> bool | None:
        return all(arg.is_extended_real for arg in self.args) or None

    def _eval_is_finite(self) -> bool | None:
        return self._eval_is_extended_real()

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        power = f"^{{{exp}}}" if exp else ""
        return rf"{self.latex_name}\left({', '.join(map(printer._print, self.args))}\right){power}"


class PositiveFunction(RealFunction):
    def _eval_is_extended_positive(self) -> bool | None:
        return self.args[0].is_real or None


class SymmetricCdf(PositiveFunction):
    """The distribution function of a law that is symmetric about zero."""

    @classmethod
    def eval(cls, z: Expr) -> Expr | None:
        return {S.Zero: S.Half, S.Infinity: S.One, S.NegativeInfinity: S.Zero}.get(z)


class Phi(SymmetricCdf):
    """Phi(z): the standard normal distribution function.

    >>> import marginalize as mg
    >>> mg.Phi(2).evalf(7)
    0.9772499
    """

    numeric = special.normal_cdf
    latex_name = r"\Phi"

    def fdiff(self, argindex: int = 1) -> Expr:
        return phi(self.args[0])

    def _eval_rewrite_as_erfc(self, z: Expr, **_: Any) -> Expr:
        return sympy.erfc(-z / sqrt(2), evaluate=False) / 2


class phi(PositiveFunction):
    """phi(z): the standard normal density.

    >>> import marginalize as mg
    >>> mg.phi(2).evalf(7)
    0.05399097
    """

    numeric = special.normal_pdf
    latex_name = r"\phi"

    @classmethod
    def eval(cls, z: Expr) -> Expr | None:
        if z is S.Zero:
            return 1 / sqrt(2 * pi)
        if z is S.Infinity:
            return S.Zero
        return cls(-z) if z.could_extract_minus_sign() else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return -self.args[0] * self

    def _eval_rewrite_as_exp(self, z: Expr, **_: Any) -> Expr:
        return exp(-(z**2) / 2) / sqrt(2 * pi)


class expit(SymmetricCdf):
    """The inverse logit, 1/(1 + exp(-z)).

    >>> import marginalize as mg
    >>> mg.expit(2).evalf(7)
    0.8807971
    """

    numeric = special.expit
    latex_name = r"\operatorname{expit}"

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * expit(-self.args[0])

    def _eval_rewrite_as_exp(self, z: Expr, **_: Any) -> Expr:
        return 1 / (1 + exp(-z))


class OwenT(RealFunction):
    """Owen's T: the integral from 0 to a of exp(-h**2 (1 + x**2)/2) / (2 pi (1 + x**2)).

    >>> import marginalize as mg
    >>> mg.OwenT(1, 2).evalf(7)
    0.07846819
    """

    numeric = special.owen_t
    latex_name = "T"

    @classmethod
    def eval(cls, h: Expr, a: Expr) -> Expr | None:
        if a is S.Zero:
            return S.Zero
        if h is S.Zero:
            return atan(a) / (2 * pi)
        if a is S.One:
            return Phi(h) * Phi(-h) / 2
        if h.could_extract_minus_sign():
            return cls(-h, a)
        return -cls(h, -a) if a.could_extract_minus_sign() else None

    def fdiff(self, argindex: int = 1) -> Expr:
        h, a = self.args
        if argindex == 1:
            return -phi(h) * (Phi(a * h) - S.Half)
        return phi(h) * phi(a * h) / (1 + a**2)


class Phi2(RealFunction):
    """Phi2(h, k, rho): the standard bivariate normal distribution function with correlation rho.

    >>> import marginalize as mg
    >>> mg.Phi2(1, 2, 0.5).evalf(7)
    0.8318608
    """

    numeric = special.bivariate_cdf
    latex_name = r"\Phi_2"

    @classmethod
    def eval(cls, h: Expr, k: Expr, rho: Expr) -> Expr | None:
        if rho is S.Zero:
            return Phi(h) * Phi(k)
        if rho is S.One:
            return Phi(sympy.Min(h, k))
        if rho is S.NegativeOne:
            return Phi(h) - Phi(sympy.Min(h, -k))
        if h is S.Zero and k is S.Zero:
            return S.One / 4 + sympy.asin(rho) / (2 * pi)
        return None

    def fdiff(self, argindex: int = 1) -> Expr:
        h, k, rho = self.args
        if argindex == 2:
            h, k = k, h
        spread = sqrt(1 - rho**2)
        conditional = (k - rho * h) / spread
        return phi(h) * (phi(conditional) / spread if argindex == 3 else Phi(conditional))


class Primitive(sympy.Function):
    """A real function that only back ends write, and that SymPy neither simplifies nor evaluates."""

    is_real = True
    is_number = False

    def _eval_evalf(self, prec: int) -> None:
        return None


class expm1(Primitive):
    """exp(z) - 1."""


class log1p(Primitive):
    """log(1 + z)."""


class exp_slope(Primitive):
    """(exp(p) - exp(q))/(p - q), which is the mean of exp between p and q."""


class sinc(Primitive):
    """sin(z)/z."""
