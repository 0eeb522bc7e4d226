"""The keywords that every table of a fit takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from marginalize.errors import ModelError, unknown
from marginalize.fitted.record.reading import number

TARGETS = ("population", "zero", "conditional")
METHODS = ("delta", "simulation", "draws", "plug-in")
BANDS = ("pointwise", "simultaneous")
MAX_DRAWS = 1_000_000


@dataclass(frozen=True)
class Options:
    target: str = "population"
    effects: Any = None  # their values, for the conditional target
    over: Any = None  # the rows of a population to average over
    weights: Any = None  # a column of `over`, or one number for each of its rows
    method: str | None = None  # by default the draws, else the delta method, else plug-in
    band: str = "pointwise"
    level: float = 0.95
    draws: int = 4000  # how many to simulate
    seed: int = 0
    units: str | None = None


def choice(kind: str, value: Any, known: Iterable[str]) -> str:
    known = tuple(known)
    if not isinstance(value, str) or value not in known:
        raise unknown(kind, value, known)
    return value


def read_options(given: Mapping[str, Any]) -> Options:
    for keyword in given:
        choice("option", keyword, (item.name for item in fields(Options)))
    options = Options(**given)
    if options.effects is not None and "target" not in given:
        options = replace(options, target="conditional")
    choice("target", options.target, TARGETS)
    choice("band", options.band, BANDS)
    if options.method is not None:
        choice("method", options.method, METHODS)
    if options.effects is not None and options.target != "conditional":
        raise ModelError(f"effects are for the conditional target, not {options.target!r}")
    if options.weights is not None and options.over is None:
        raise ModelError("weights need the rows that they weigh, as over")
    if not 0 < (level := number("level", options.level)) < 1:
        raise ModelError(f"level must lie between 0 and 1, like 0.95, not {level:g}")
    if not isinstance(options.draws, Integral) or not 0 < options.draws <= MAX_DRAWS:
        raise ModelError(
            f"draws is how many to simulate, from 1 to {MAX_DRAWS:,}; for a table of draws use with_draws"
        )
    if "draws" in given and options.method != "simulation":
        raise ModelError("the number of draws is for the method 'simulation'")
    if not isinstance(options.seed, Integral) or options.seed < 0:
        raise ModelError(f"seed must be a whole number that is not negative, not {str(options.seed)[:40]!r}")
    return replace(options, level=level)
