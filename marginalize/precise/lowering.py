"""The supported functions in terms of the few that a graph holds."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

from marginalize.errors import AccuracyError
from marginalize.precise import externals
from marginalize.precise.constants import (
    HALF,
    MINUS_ONE,
    ONE,
    TWO,
    ZERO,
    Number,
    is_whole,
    is_zero,
    may_be_zero,
    sign,
)
from marginalize.precise.graph import Graph, Node, Value, unscaled

Lowering = Callable[..., Value]


def _quotient(g: Graph, top: Value, bottom: Value) -> Value:
    return g.product(top, g.power(bottom, MINUS_ONE))


def _negative(g: Graph, x: Value) -> Value:
    return g.scale(MINUS_ONE, x)


def _density(g: Graph, x: Value) -> Value:
    height = g.numbers.power(g.numbers.times(TWO, g.numbers.named("pi")), -HALF)
    return g.scale(height, g.function("exp", g.scale(-HALF, g.power(x, TWO))))


def _extreme(direction: Fraction, g: Graph, best: Value, *others: Value) -> Value:
    for other in others:
        best = g.select(g.scale(direction, g.subtract(other, best)), best, best, other)
    return best


def _asin(g: Graph, x: Value) -> Value:
    if isinstance(x, Node) and x.op == "power" and x.data[0] == HALF:
        square = added(g, ONE, _negative(g, x.args[0]))
    else:
        square = g.product(added(g, ONE, _negative(g, x)), added(g, ONE, x))
    cosine = g.power(square, HALF)
    return g.scale(TWO, g.function("atan", _quotient(g, x, g.add(ONE, cosine))))


def _log1p(g: Graph, x: Value) -> Value:
    """Where x tends to -1 in a tail, only the rewritten sum can be told from zero there."""
    whole = added(g, ONE, x)
    is_rewritten = isinstance(x, Node) and whole is not g.add(ONE, x)
    return g.function("log", whole) if is_rewritten else g.function("log1p", x)


def _asinh(g: Graph, x: Value) -> Value:
    def right(y: Value) -> Value:
        square = g.power(y, TWO)
        return g.function(
            "log1p", g.add(y, _quotient(g, square, g.add(ONE, g.power(g.add(ONE, square), HALF))))
        )

    return g.select(x, _negative(g, right(_negative(g, x))), ZERO, right(x))


def _gamma(g: Graph, x: Value) -> Value:
    if not isinstance(x, Node):
        return g.function("gamma", x)
    return _quotient(g, g.function("exp", g.function("log_factorial", x)), x)


def _factorial(g: Graph, x: Value) -> Value:
    return (
        g.function("exp", g.function("log_factorial", x)) if isinstance(x, Node) else _gamma(g, g.add(x, ONE))
    )


def _erfc(g: Graph, x: Value) -> Value:
    return g.scale(TWO, g.function("Phi", g.scale(-g.numbers.power(TWO, HALF), x)))


# For any argument.
_ALWAYS: dict[str, Lowering] = {
    "phi": _density,
    "log1p": _log1p,
    "Abs": lambda g, x: g.select(x, _negative(g, x), ZERO, x) if isinstance(x, Node) else g.numbers.size(x),
    "sign": lambda g, x: g.select(x, MINUS_ONE, ZERO, ONE),
    "Heaviside": lambda g, x, at: g.select(x, ZERO, at, ONE),
    "Max": partial(_extreme, ONE),
    "Min": partial(_extreme, MINUS_ONE),
    "Held": lambda g, x: x,
    "factorial": _factorial,
}
# For an argument that varies. A constant one goes to mpmath.
_VARYING: dict[str, Lowering] = {
    "tan": lambda g, x: _quotient(g, g.function("sin", x), g.function("cos", x)),
    "cot": lambda g, x: _quotient(g, g.function("cos", x), g.function("sin", x)),
    "asin": _asin,
    "acos": lambda g, x: g.subtract(g.scale(HALF, g.numbers.named("pi")), _asin(g, x)),
    "sinh": lambda g, x: g.combine([(k / 2, g.function("expm1", g.scale(k, x))) for k in (ONE, MINUS_ONE)]),
    "cosh": lambda g, x: g.combine([(HALF, g.function("exp", g.scale(k, x))) for k in (ONE, MINUS_ONE)]),
    "tanh": lambda g, x: g.combine([(TWO, g.function("expit", g.scale(TWO, x))), (ONE, MINUS_ONE)]),
    "asinh": _asinh,
    "atanh": lambda g, x: g.combine([(k / 2, _log1p(g, g.scale(k, x))) for k in (ONE, MINUS_ONE)]),
    "erf": lambda g, x: g.subtract(ONE, _erfc(g, x)),
    "erfc": _erfc,
    "Phi2": externals.bivariate_cdf,
    "OwenT": externals.owen_t,
    "polygamma": externals.polygamma,
    "besselk": externals.bessel_k,
    "zeta": externals.zeta,
    "gamma": _gamma,
    "loggamma": lambda g, x: g.subtract(g.function("log_factorial", x), g.function("log", x)),
    "beta": lambda g, a, b: _quotient(g, g.product(_gamma(g, a), _gamma(g, b)), _gamma(g, g.add(a, b))),
    "binomial": lambda g, n, k: _quotient(
        g, _factorial(g, n), g.product(_factorial(g, k), _factorial(g, g.subtract(n, k)))
    ),
}
_DIRECT = ("exp", "expm1", "log", "expit", "Phi", "atan", "acot", "sin", "cos")


def applied(g: Graph, name: str, *args: Value) -> Value:
    if name in _ALWAYS:
        return _ALWAYS[name](g, *args)
    if name in _DIRECT or not any(isinstance(arg, Node) for arg in args):
        return g.function(name, *args)
    if name not in _VARYING:
        raise AccuracyError(f"quadrature cannot bound {name.split()[0]} of a random effect")
    return _VARYING[name](g, *args)


def added(g: Graph, *terms: Value) -> Value:
    """The sum, with the complement of a probability in a form that does not cancel.

    1 - (1 + y)**p and its kin, such as the chance of a positive count, become -expm1(p log1p(y)).
    """
    node = g.add(*terms)
    if not isinstance(node, Node) or node.op != "sum" or len(node.args) > 1 or is_zero(node.data[0]):
        return node
    (offset, k), (term,) = node.data, node.args
    if term.op in ("expit", "Phi") and is_zero(g.numbers.add(offset, k)):
        return g.scale(offset, g.function(term.op, _negative(g, term.args[0])))
    if term.op == "expm1" and is_zero(g.numbers.add(offset, -k)):
        return g.scale(k, g.function("exp", term.args[0]))
    if term.op in ("power", "product", "exp") and (form := _about_limit(g, term)):
        limit, logarithm = form
        if may_be_zero(g.numbers.add(offset, g.numbers.times(k, limit))):
            return g.scale(-offset, g.function("expm1", logarithm))
    return node


def _about_limit(g: Graph, node: Node, is_positive: bool = False) -> tuple[Number, Value] | None:
    """A positive function as limit * exp(something that does not cancel as it tends to 0)."""
    if node.op in ("exp", "expit", "Phi"):
        return ONE, g.function("log", node)
    if node.op == "sum":
        offset = node.data[0]
        if not all(not may_be_zero(k) and sign(k) > 0 for k in node.data):
            return None
        if is_positive or all(map(_is_never_negative, node.args)):
            return offset, g.function(
                "log1p", g.combine([(g.numbers.divide(k, offset), t) for k, t in node.terms()])
            )
    if node.op not in ("power", "product"):
        return None
    limit: Number = ONE
    logarithms = []
    p = node.data[0] if node.data else ONE
    # The base of a fractional power must be positive, or else the integrand is refused as complex.
    is_positive = node.op == "power" and (not is_whole(p) or (is_positive and p == MINUS_ONE))
    for factor in node.args:
        if (form := _about_limit(g, factor, is_positive)) is None:
            return None
        limit = g.numbers.times(limit, form[0])
        logarithms.append(form[1])
    return g.numbers.power(limit, p), g.scale(p, g.add(*logarithms))


def _is_never_negative(node: Node) -> bool:
    return node.op in ("exp", "expit", "softplus") or (node.op == "power" and node.data[0] == TWO)


def careful_log(g: Graph, x: Value) -> Value:
    """log(1 - exp(y)) by way of log1p where exp(y) is small. This adds a kink."""
    plain = g.function("log", x)
    if not isinstance(x, Node) or not x.is_univariate:
        return plain
    node = unscaled(x)
    if node.op != "expm1" or node is x or x.data[1] != -1:
        return plain
    guard, rest = g.subtract(MINUS_ONE, node.args[0]), g.function("exp", node.args[0])
    return g.select(guard, plain, plain, g.function("log1p", _negative(g, rest)))
