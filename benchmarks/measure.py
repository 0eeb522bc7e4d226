"""Clocks, errors and Markdown tables, for every section of the suite."""

import signal
import statistics
import time
from pathlib import Path

import mpmath
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
LIMIT = 8  # seconds for one call, unless a table says otherwise
_REPEATS, _REPEAT_FOR = 50, 0.15


class _Stop(BaseException):
    """No Exception, so that the code being timed cannot swallow it."""


class Over(float):
    """The time of a call that was stopped."""


def timed(function, *arguments, limit=LIMIT, **options):
    """The result of one call and its seconds; None and `Over` if it has not ended by the limit."""

    def stop(*_):
        raise _Stop

    signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, limit)
        start = time.perf_counter()
        result = function(*arguments, **options)
        return result, time.perf_counter() - start
    except _Stop:
        return None, Over(limit)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def typical(function, make, *, least=1, limit=LIMIT):
    """The median seconds of `function(make())` after a first call, each with new inputs."""
    if isinstance(first := timed(function, make(), limit=limit)[1], Over):
        return first
    times = []
    while len(times) < least or (len(times) < _REPEATS and sum(times) < _REPEAT_FOR):
        times.append(timed(function, make(), limit=limit)[1])
    return statistics.median_low(times)


def growing(measure, sizes):
    """`measure(size)` for each size. Once a call has been stopped, the larger ones are left out."""
    times = []
    for size in sizes:
        times.append(None if times and isinstance(times[-1], Over | None) else measure(size))
    return times


def relative_error(values, truths):
    """The largest over the pairs."""
    with mpmath.workdps(1100):
        errors = (abs(mpmath.mpf(v) - t) / (abs(t) or 1) for v, t in zip(values, truths, strict=True))
        return max(mpmath.inf if mpmath.isnan(error) else error for error in errors)


def references(quantity, at, count, digits=18):
    """The true values at the first points of `at`."""
    columns = np.broadcast_arrays(*at.values())
    points = [{name: float(c[i]) for name, c in zip(at, columns, strict=True)} for i in range(count)]
    return [quantity.reference(point, digits).value for point in points]


def promised(error, tolerance):
    """The error as text. The suite ends here if it has timed a wrong answer."""
    if not error <= tolerance:
        raise SystemExit(f"timed a wrong answer: its error is {error_text(error)}, not {tolerance}")
    return error_text(error)


def error_text(error):
    return mpmath.nstr(error, 1, min_fixed=0).replace(".0e", "e") if error else "0"


def ratio_text(theirs, ours):
    return f"{_two_digits(theirs / ours)}×"


def _two_digits(number):
    return f"{float(f'{number:.2g}'):,g}"


def time_text(seconds):
    if isinstance(seconds, Over):
        return f"over {seconds:g} s"
    seconds = float(f"{seconds:.2g}")
    unit, size = next((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= s)
    return f"{_two_digits(seconds / (size or 1e-9))} {unit}"


def table(caption, *headings):
    """Start a table; `row` continues it."""
    print(f"\n{caption}\n")
    row(*headings)
    print("|---" * len(headings) + "|")


def row(*cells):
    """A float is a time, and None is a call that was not made."""
    texts = (time_text(c) if isinstance(c, float) else "" if c is None else str(c) for c in cells)
    print("| " + " | ".join(texts) + " |", flush=True)
