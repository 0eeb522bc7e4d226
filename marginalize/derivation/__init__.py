"""Joins the parts: `expect` derives, and a `Derivation` hands its result to the back ends."""

from marginalize.derivation.core import (
    Derivation,
    combine,
    derive,
    described,
    expect,
    integrate,
    public,
    state,
)
from marginalize.derivation.solved import Provisos

__all__ = [
    "Derivation",
    "Provisos",
    "combine",
    "derive",
    "described",
    "expect",
    "integrate",
    "public",
    "state",
]
