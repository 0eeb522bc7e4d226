"""The operations that an integrand may hold, each with its value and its three kinds of bound."""

import operator
from collections.abc import Callable
from typing import Any

from marginalize.precise.proof import balls, boxes, intervals, tails
from marginalize.precise.proof.balls import arb

Rules = dict[str, Callable[..., Any]]

# At a point, on a real interval, on a box and on a tail.
_ANALYTIC: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (operator.add,) * 4,
    "mul": (operator.mul,) * 4,
    "power": (balls.power, intervals.power, boxes.power, tails.power),
    "exp": (arb.exp, intervals.exp, boxes.exp, tails.exp),
    "expm1": (arb.expm1, intervals.expm1, boxes.expm1, tails.expm1),
    "log": (arb.log, intervals.log, boxes.log, tails.log),
    "log1p": (arb.log1p, intervals.log1p, boxes.log1p, tails.log1p),
    "expit": (intervals.expit_at, intervals.expit, boxes.expit, tails.expit),
    "softplus": (intervals.softplus_at, intervals.softplus, boxes.softplus, tails.softplus),
    "Phi": (intervals.normal_cdf_at, intervals.normal_cdf, boxes.normal_cdf, tails.normal_cdf),
    "log_Phi": (
        intervals.log_normal_cdf_at,
        intervals.log_normal_cdf,
        boxes.log_normal_cdf,
        tails.log_normal_cdf,
    ),
    "asinh": (arb.asinh, intervals.asinh, boxes.asinh, tails.asinh),
    "atan": (arb.atan, intervals.atan, boxes.atan, tails.by_range(intervals.atan)),
    "asin": (arb.asin, intervals.asin, boxes.asin, tails.by_range(intervals.asin)),
    "sin": (arb.sin, intervals.sin, boxes.meromorphic("sin"), tails.by_range(intervals.sin)),
    "cos": (arb.cos, intervals.cos, boxes.meromorphic("cos"), tails.by_range(intervals.cos)),
    "gamma": (arb.gamma, intervals.gamma, boxes.meromorphic("gamma"), tails.by_range(intervals.gamma)),
}


def _column(i: int) -> Rules:
    return {name: row[i] for name, row in _ANALYTIC.items()}


def _size(test: Any, *_: Any) -> Any:
    return abs(test)


# A switch whose test may take either sign gets the test, then the value for each sign.
AT_A_POINT, ON_A_BOX = _column(0), _column(2)
ON_AN_INTERVAL: Rules = _column(1) | {"abs": _size, "max": intervals.larger, "step": intervals.either}
ON_A_TAIL: Rules = _column(3) | {"abs": _size, "max": tails.either, "step": tails.either}
