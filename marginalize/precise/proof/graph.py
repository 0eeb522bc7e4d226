"""An integrand as a graph of a few kinds of operation, each of which has its bounds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import sympy
from sympy import Add, Expr, Mul, S, Symbol, exp, log, pi, sqrt
from sympy.logic.boolalg import Boolean

from marginalize.precise.proof.balls import NoProof
from marginalize.precise.proof.forms import expm1, line, log1p, steady
from marginalize.precise.proof.operations import ON_AN_INTERVAL
from marginalize.symbolic.functions import Phi, expit, phi
from marginalize.symbolic.nodes.expectation import Expectation

SWITCHES = ("abs", "max", "step")

_shifted_gamma = sympy.Function("gamma", real=True)  # not SymPy's, which is rewritten in terms of it

_IDENTITIES: dict[Any, Callable[..., Expr]] = {
    phi: lambda x: exp(-(x**2) / 2) / sqrt(2 * pi),
    sympy.erf: lambda x: 2 * Phi(sqrt(2) * x) - 1,
    sympy.erfc: lambda x: 2 * Phi(-sqrt(2) * x),
    sympy.cosh: lambda x: (exp(x) + exp(-x)) / 2,
    sympy.sinh: lambda x: (expm1(x) - expm1(-x)) / 2,
    sympy.tanh: lambda x: 2 * expit(2 * x) - 1,
    sympy.atanh: lambda x: (log1p(x) - log1p(-x)) / 2,
    sympy.tan: lambda x: sympy.sin(x) / sympy.cos(x),
    sympy.cot: lambda x: sympy.cos(x) / sympy.sin(x),
    sympy.acos: lambda x: pi / 2 - sympy.asin(x),
    sympy.gamma: lambda x: _shifted_gamma(x + 1) / x,  # shows the pole at zero as a power
    sympy.factorial: lambda x: _shifted_gamma(x + 1),
    sympy.loggamma: lambda x: log(_shifted_gamma(x + 1)) - log(x),
    sympy.beta: lambda a, b: sympy.gamma(a) * sympy.gamma(b) / sympy.gamma(a + b),
    sympy.binomial: lambda n, k: sympy.factorial(n) / (sympy.factorial(k) * sympy.factorial(n - k)),
}


@dataclass(frozen=True, eq=False)
class Node:
    """An operation on other nodes. A switch has a test, then its value below, at and above zero."""

    op: str
    args: tuple["Node", ...] = ()


VARIABLE = Node("variable")


class Graph:
    """A function of `t`. Each largest part that is free of `t` is one leaf, listed in `constants`."""

    def __init__(self, expr: Expr, t: Symbol) -> None:
        self._t = t
        self._nodes: dict[Expr, Node] = {t: VARIABLE}
        self.constants: dict[Node, Expr] = {}
        self.slopes: list[Node] = []  # of the terms that are linear in t
        self.lines: set[Node] = {VARIABLE}  # the nodes that are linear in t
        self.root = self._node(expr)
        self.nodes = _reachable(self.root)
        self.has_switch = any(node.op in SWITCHES for node in self.nodes)
        # Each is flat on one side, yet grows without bound a little way off the real line.
        self.double_exponentials = [
            node
            for node in self.nodes
            if node.op in ("exp", "expm1", "expit", "softplus", "Phi")
            and any(inner.op in ("exp", "expm1") for inner in _reachable(node.args[0]))
        ]

    def _node(self, expr: Expr) -> Node:
        if expr not in self._nodes:
            self._nodes[expr] = self._lower(expr)
            if line(expr, self._t):
                self.lines.add(self._nodes[expr])
        return self._nodes[expr]

    def _apply(self, op: str, *args: Expr) -> Node:
        return Node(op, tuple(map(self._node, args)))

    def _varies(self, expr: Expr) -> bool:
        return self._t in expr.free_symbols

    def _lower(self, expr: Expr) -> Node:
        if not self._varies(expr):
            leaf = Node("constant")
            self.constants[leaf] = expr
            return leaf
        if expr.is_Add or line(expr, self._t):
            return self._sum(Add.make_args(expr))
        if expr.is_Mul:
            return self._product(expr.args)
        if expr.is_Pow:
            return self._power(*expr.args)
        if expr.func in _IDENTITIES:
            return self._node(_IDENTITIES[expr.func](*expr.args))
        if isinstance(expr, Expectation):
            raise NoProof("proofs cover one dimension, and here one expectation depends on another's effect")
        if switch := self._switch(expr):
            return switch
        name = expr.func.__name__
        if name not in ON_AN_INTERVAL:
            raise NoProof(f"there are no bounds for {name} of a random effect")
        return self._apply(name, *expr.args)

    def _sum(self, terms: Iterable[Expr]) -> Node:
        """The linear terms are gathered, so that t enters once."""
        lines = {term: line(term, self._t) for term in terms}
        intercept, slope = (Add(*(found[i] for found in lines.values() if found)) for i in (0, 1))
        parts = [self._node(term) for term, found in lines.items() if not found]
        if slope != 0:
            self.slopes.append(self._node(slope))
            parts.append(self._apply("mul", slope, self._t))
        if intercept != 0 or not parts:
            parts.append(self._node(intercept))
        return _chain("add", parts)

    def _product(self, factors: Iterable[Expr]) -> Node:
        """Powers of one base are gathered, exponentials included: apart, their bounds would multiply."""
        weight, exponents = S.One, dict[Expr, Expr]()
        for factor in factors:
            for part in Mul.make_args(factor.replace(phi, _IDENTITIES[phi])):
                if self._varies(part):
                    base, exponent = part.as_base_exp()
                    exponents[base] = exponents.get(base, S.Zero) + exponent
                else:
                    weight *= part
        parts = [self._power(base, exponent) for base, exponent in exponents.items()]
        return _chain("mul", parts if weight == 1 else [*parts, self._node(weight)])

    def _power(self, base: Expr, exponent: Expr) -> Node:
        if base is S.Exp1:
            return self._apply("exp", exponent) if self._varies(exponent) else self._node(exp(exponent))
        if self._varies(exponent):
            return Node("exp", (Node("mul", (self._node(exponent), self._node(log(base)))),))
        if isinstance(base, expit | Phi) and not (exponent.is_Integer and exponent > 0):
            return self._apply("exp", exponent * steady(log(base)))  # the logarithm has the wider reach
        return self._node(base) if exponent == 1 else self._apply("power", base, exponent)

    def _switch(self, expr: Expr) -> Node | None:
        x, *rest = expr.args
        if isinstance(expr, sympy.Abs):
            return self._apply("abs", x, -x, x, x)
        if isinstance(expr, sympy.sign):
            return self._apply("step", x, S.NegativeOne, S.Zero, S.One)
        if isinstance(expr, sympy.Heaviside):
            return self._apply("step", x, S.Zero, rest[0], S.One)
        if isinstance(expr, sympy.Max):
            other = sympy.Max(*rest)
            return self._apply("max", x - other, other, x, x)
        if isinstance(expr, sympy.Min):
            other = sympy.Min(*rest)
            return Node("mul", (self._node(S.NegativeOne), self._apply("max", other - x, -other, -x, -x)))
        if isinstance(expr, sympy.Piecewise):
            node = self._node(S.NaN)
            for value, case in reversed(expr.args):
                node = self._choice(case, self._node(value), node)
            return node
        return None

    def _choice(self, case: Boolean, then: Node, otherwise: Node) -> Node:
        if case in (S.true, S.false):
            return then if case else otherwise
        if isinstance(case, sympy.And):
            return reduce(lambda node, part: self._choice(part, node, otherwise), case.args, then)
        if isinstance(case, sympy.Or):
            return reduce(lambda node, part: self._choice(part, then, node), case.args, otherwise)
        if not case.is_Relational:
            return self._choice(case.to_nnf(), then, otherwise)
        branches = (then if case.func(sign, 0) else otherwise for sign in (-1, 0, 1))
        return Node("step", (self._node(case.lhs - case.rhs), *branches))


def _chain(op: str, parts: list[Node]) -> Node:
    """A balanced tree, which keeps the evaluation of a long sum shallow."""
    half = len(parts) // 2
    return Node(op, (_chain(op, parts[:half]), _chain(op, parts[half:]))) if half else parts[0]


def _reachable(root: Node) -> list[Node]:
    found, waiting = {root: None}, [root]
    while waiting:
        for arg in waiting.pop().args:
            if arg not in found:
                found[arg] = None
                waiting.append(arg)
    return list(found)
