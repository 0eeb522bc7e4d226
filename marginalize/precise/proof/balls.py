"""Arb's numbers, its shared precision, and the limit on the effort of a proof."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from marginalize.extras import require

flint = require("flint")
arb = flint.arb
Ball: TypeAlias = Any

ZERO, ONE, HALF, INFINITY = arb(0), arb(1), arb(0.5), arb.pos_inf()

_LOCK = threading.RLock()  # python-flint has one precision for all threads


class NoProof(Exception):
    """The attempt is over. The message says what stood in the way."""


class NoBound(Exception):
    """A function may be undefined, or not analytic, somewhere on the set asked about."""


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Hold Arb at `bits` for the length of the block, then put the caller's precision back."""
    with _LOCK, flint.ctx.workprec(bits):
        yield


def two_to(exponent: int) -> Ball:
    return arb((1, exponent))


def power(base: Ball, exponent: Ball) -> Ball:
    """base**exponent. python-flint's own power gives up on any ball around zero."""
    value = base**exponent
    if not value.is_finite() and exponent.is_integer() and exponent > 0:
        return arb(0, (base.abs_upper() ** exponent).upper())
    return value


@dataclass
class Effort:
    """The work left to a proof, in operations on balls of a few words.

    Work is counted, not timed, so a proof succeeds or fails alike on every machine.
    """

    left: float

    def spend(self, operations: float) -> None:
        self.left -= operations * (1 + (flint.ctx.prec / 350) ** 1.6)  # Karatsuba's exponent
        if self.left < 0:
            raise NoProof("the limit on effort was reached")
