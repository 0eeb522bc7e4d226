"""The float64 back end. It shares no numerical code with `precise`, so each checks the other."""

from marginalize.fast.enclosures import enclose
from marginalize.fast.evaluator import Evaluator, to_numpy
from marginalize.fast.expressions.rewriting import stable

__all__ = ["Evaluator", "enclose", "stable", "to_numpy"]
