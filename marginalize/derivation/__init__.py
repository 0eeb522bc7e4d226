"""Joins the parts: `expect` derives, and a `Derivation` hands its result to the back ends."""

from marginalize.derivation.core import Derivation, derive, expect, integrate

__all__ = ["Derivation", "derive", "expect", "integrate"]
