"""Generated code."""

import time
import timeit
from functools import partial

from inputs import rng
from measure import promised, references, relative_error, row, table

import marginalize as mg

_POINTS = 100_000
_RANGES = {"m": (-10, 10), "s": (0.3, 3)}
_CASES = [
    ("Phi(m + b)", _RANGES),
    ("Phi(m + b)", None),
    ("Max(m + b, 0)", _RANGES),
    ("expit(m + b)", _RANGES),
    ("expit(m + b)", {**_RANGES, "s": (0.3, 10)}),
]


def run():
    caption = (
        f"A Python function at {_POINTS:,} points, for b ~ N(0, s²), with m from -10 to 10 and s from 0.3:"
    )
    table(caption, "expectation of", "`over`", "least processor time", "error")
    for text, over in _CASES:
        quantity, made = mg.expect(text, mg.Normal("b", sd="s")), {}
        exec(quantity.code("python", name="f", over=over), made)
        at = {name: rng.uniform(*ends, _POINTS) for name, ends in (over or _RANGES).items()}
        error = relative_error(made["f"](**at)[:20], references(quantity, at, 20))
        seconds = min(timeit.repeat(partial(made["f"], **at), timer=time.process_time, number=1))
        row(f"`{text}`", f"s up to {over['s'][1]}" if over else "none", seconds, promised(error, 1e-10))
