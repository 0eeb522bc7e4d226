"""A root, between two values at which its equation has opposite signs beyond all doubt."""

from collections.abc import Callable

import sympy
from sympy import Expr, Float, Rational, S, Symbol

from marginalize.codegen.routine import Carried, Definitions, Loop, Select, call, compare, define, local
from marginalize.codegen.slopes import UNIT

Equation = Callable[[Symbol], tuple[Expr, Expr]]  # the value at a place, and its error bound

_PROBES, _GROWTH = 32, Rational(8, 5)  # at the distances 0.5, 0.8, ..., 576 on a logarithmic scale
_HALVINGS = 66  # one for the sign, 11 for the exponent, and the rest for the digits
EVALUATIONS = _PROBES + 2 * _HALVINGS
_LEAST = Float("1e-307")


def enclose(equation: Equation, low: Expr, high: Expr, definitions: Definitions) -> tuple[Expr, Expr]:
    """The root and its error bound, both NaN where no change of sign is found."""
    negative, positive = _bracket(equation, low, high, definitions)
    side, index, x = local("side"), local("k"), local("x")
    is_first = compare(side, "==", 0)
    # Bisection from each side in turn moves `sure` only to places that surely have that side's sign.
    sure, other, edge = local("sure"), local("other"), local("edge")
    definitions[x] = _between(sure, other, definitions)
    value, error = equation(x)
    is_sure = compare(define(definitions, "sign", 2 * side - 1) * value, ">", UNIT * error)
    carried = (
        Carried(sure, Select(is_first, negative, positive), Select(is_sure, x, sure), edge),
        Carried(other, Select(is_first, positive, negative), Select(is_sure, other, x), local("other")),
    )
    definitions.update(Loop(index, _HALVINGS, carried).results)
    current, first, second = local("edge"), local("below"), local("above")
    edges = (
        Carried(current, S.Zero, Select(is_first, edge, current), first),
        Carried(local("edge"), S.Zero, edge, second),
    )
    definitions.update(Loop(side, 2, edges).results)
    root = define(definitions, "root", (first + second) / 2)
    return root, define(definitions, "e", call("Abs", first - second) / (2 * UNIT) + call("Abs", root))


def _bracket(equation: Equation, low: Expr, high: Expr, definitions: Definitions) -> tuple[Symbol, Symbol]:
    """The first of the probes, outwards from the middle, where it is surely negative, and surely positive."""
    index, x = local("k"), local("x")
    ring = define(definitions, "ring", call("floor", index / 2))
    s = define(definitions, "s", (index - 2 * ring - S.Half) * call("exp", sympy.log(_GROWTH) * ring))
    if low.is_infinite:
        definitions[x] = call("sinh", s) if high.is_infinite else high - call("exp", s)
    else:
        definitions[x] = low + (call("exp", s) if high.is_infinite else (high - low) * call("expit", s))
    value, error = equation(x)
    carried = []
    for sign, name in ((-1, "negative"), (1, "positive")):
        current = local(name)
        found = Select(compare(sign * value, ">", UNIT * error), x, current)
        carried.append(
            Carried(current, S.NaN, Select(call("isfinite", current), current, found), local(name))
        )
    definitions.update(Loop(index, _PROBES, tuple(carried)).results)
    return carried[0].final, carried[1].final


def _between(a: Expr, b: Expr, definitions: Definitions) -> Expr:
    """Zero between opposite signs, the geometric mean of numbers far apart, and else the midpoint."""
    sizes = call("Abs", a), call("Abs", b)
    least = define(definitions, "least", call("Max", call("Min", *sizes), _LEAST))
    most, middle = (
        define(definitions, "most", call("Max", *sizes)),
        define(definitions, "middle", (a + b) / 2),
    )
    geometric = Select(compare(middle, "<", 0), -1, 1) * call("sqrt", least) * call("sqrt", most)
    straddles = sympy.And(compare(call("Min", a, b), "<", 0), compare(call("Max", a, b), ">", 0))
    return Select(straddles, 0, Select(compare(most, ">", 4 * least), geometric, middle))
