"""Quotients whose two sides both die away like exp(x), as in the probabilities of a truncated count.

Bounding the sides separately overestimates by exp(width), which the wide panels of a heavy tail cannot
afford. So for x < 0 each side becomes exp(x) times a tame function, and the exponentials cancel exactly.
"""

from collections.abc import Callable

from marginalize.precise.bounds import Bounds
from marginalize.precise.constants import MINUS_ONE, ONE, Number, sign
from marginalize.precise.enclosures import Enclosure, constant, exp_above, nearly
from marginalize.precise.graph import External, Graph, Node, Value, unscaled

_COST = 60  # of a value, in operations


def _asymptote(node: Node) -> tuple[Number, Node] | None:
    """k and x for which the node is k exp(x) (1 + e), with |e| <= 2 (1 + |k|) |exp(x)| if that is small."""
    if node.op in ("expit", "softplus"):
        return ONE, node.args[0]
    if node.op == "expm1" and (inner := unscaled(node.args[0])).op in ("exp", "softplus"):
        return ONE if inner is node.args[0] else node.args[0].data[1], inner.args[0]
    return None


def without_small_denominators(g: Graph, integrand: Value) -> Value:
    """For a function of one variable."""

    def rule(node: Node, _: Callable[[Node], Value]) -> Value | None:
        if node.op != "product":
            return None
        powers = [(f.args[0], f.data[0]) if f.op == "power" else (f, ONE) for f in node.args]
        forms = {base: form for base, _ in powers if (form := _asymptote(base)) and form[1].op == "affine"}
        guard = next((forms[base][1] for base, p in powers if base in forms and sign(p) < 0), None)
        if guard is None:
            return None
        left = []
        for base, p in powers:
            if base in forms and sign(forms[base][1].data[1]) == sign(guard.data[1]):
                k, x = forms[base]
                quotient = g.product(base, g.function("exp", g.scale(MINUS_ONE, x)))
                left.append(g.power(g.product(g.function("exp", x), _tame(g, g.node(quotient), k, x)), p))
            else:
                left.append(g.power(base, p))
        return g.select(guard, g.product(*left), node, node)

    return g.rewritten(integrand, rule)


def _tame(g: Graph, quotient: Node, k: Number, x: Node) -> Value:
    plain, exponent, limit = Bounds(quotient), Bounds(x), constant(k)

    def bound(t: Enclosure) -> Enclosure:
        share = 2 * (1 + exp_above(limit.ceiling)) * exp_above(exponent.real({x.axis: t})[-1].high)
        return nearly(limit, share, real=not t.angle) if share < 0.5 else plain.real({x.axis: t})[-1]

    def value(t: Number) -> Value:
        return g.substitute(quotient, {x.axis: t})

    return g.external(External(value, bound, _COST), g.variable(x.axis))
