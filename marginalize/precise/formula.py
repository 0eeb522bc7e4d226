"""First version, being replaced: two precisions and composite quadrature."""

import mpmath
import sympy

from marginalize.errors import AccuracyError, UndefinedError
from marginalize.precise.result import Reference
from marginalize.symbolic import special
from marginalize.symbolic.building import SYMPY_LOCK, Held, substitute
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.functions import RealFunction

_N = {"Abs": abs, "Max": max, "Min": min, "polygamma": "psi", "Held": lambda x: x}


def build(e):
    if e.is_Symbol:
        return lambda c, p: p[e.name]
    if e.is_Rational:
        return lambda c, p: c.mpf(e.p) / e.q
    if e.is_NumberSymbol:
        return lambda c, p: +getattr(c, {"E": "e", "EulerGamma": "euler"}.get(str(e), str(e)))
    if e.is_infinite:
        return lambda c, p: c.inf * (1 if e > 0 else -1)
    if e in (sympy.true, sympy.false):
        return lambda c, p: bool(e)
    if isinstance(e, Expectation):
        f, laws = e.integrand, []
        for law in e.laws:
            paths, units = law.standard()
            f = substitute(f, paths)
            laws += units
        g = build(f)
        for law in laws:
            def g(c, p, g=g, n=law.effects[0].name, d=build(law.pdf), s=[build(x) for x in law.support]):
                a, b = (x(c, p) for x in s)
                if c.isinf(a) and isinstance(law, sympy.Basic) and type(law).__name__ == "Normal":
                    a, b = -20, 20
                cuts = [a, *(x for x in (-10, -6, -3, -1.5, 0, 1.5, 3, 6, 10) if a < x < b), b]
                return c.quad(lambda t: g(c, {**p, n: t}) * d(c, {**p, n: t}), cuts)
        return g
    if isinstance(e, sympy.Piecewise):
        bs = [(build(v), build(k)) for v, k in e.args]
        return lambda c, p: next(v for v, k in bs if k(c, p))(c, p)
    a = [build(x) for x in e.args]
    name = type(e).__name__
    if e.is_Relational:
        return lambda c, p: (lambda x, y: {"<": x < y, "<=": x <= y, ">": x > y, ">=": x >= y, "==": x == y, "!=": x != y}[e.rel_op])(a[0](c, p), a[1](c, p))
    if name in ("And", "Or"):
        return lambda c, p: (all if name == "And" else any)(x(c, p) for x in a)
    if name == "Not":
        return lambda c, p: not a[0](c, p)
    if e.is_Add:
        return lambda c, p: c.fsum(x(c, p) for x in a)
    if e.is_Mul:
        return lambda c, p: c.fprod(x(c, p) for x in a)
    if e.is_Pow:
        return lambda c, p: a[0](c, p) ** a[1](c, p)
    if name == "Heaviside":
        return lambda c, p: a[1](c, p) if a[0](c, p) == 0 else c.mpf(a[0](c, p) > 0)
    if name == "exp":
        return lambda c, p: (lambda x: c.exp(x) if x > -1e30 else c.zero)(a[0](c, p))
    if isinstance(e, RealFunction):
        return lambda c, p: type(e).numeric(c, *(x(c, p) for x in a))
    f = _N.get(name, name)
    return lambda c, p: (getattr(c, f) if isinstance(f, str) else f)(*(x(c, p) for x in a))


class Formula:
    def __init__(self, expr):
        with SYMPY_LOCK:
            self.f, self.open = build(expr), expr.has(Expectation)

    def reference(self, point, digits):
        with special.context(int(digits * 3.33) + (30 if self.open else 1200)) as c:
            try:
                v = self.f(c, {k: c.mpf(x.numerator) / x.denominator for k, x in point.items()})
            except (ZeroDivisionError, ValueError):
                raise UndefinedError("it divides by zero or meets a pole") from None
            if not isinstance(v, c.mpf) or not c.isfinite(v):
                raise UndefinedError("it has no real value")
            make = mpmath.mp.make_mpf
            return Reference(make(v._mpf_), make((abs(v) / 10 ** (digits + 1))._mpf_), digits, "quadrature" if self.open else "closed form")
