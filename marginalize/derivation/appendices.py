"""One LaTeX document for several derivations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from marginalize.derivation import reports
from marginalize.derivation.core import Derivation, state
from marginalize.derivation.solved import Solved
from marginalize.errors import ModelError
from marginalize.render.reports.formats import Options
from marginalize.symbolic.building import locked
from marginalize.symbolic.points import Point


@locked
def appendix(
    *parts: Derivation | tuple[str, Derivation] | str,
    symbols: Mapping[Any, str] | None = None,
    title: str | None = None,
    units: Mapping[Any, str] | None = None,
    at: Point | Sequence[Point] | None = None,
    check: Point | bool = True,
    digits: int = 10,
    width: float | None = None,
    columns: int = 1,
    label: str | None = None,
    brief: bool = False,
    index: str | None = None,
) -> str:
    """A LaTeX document of one or more derivations, under a `title`.

    `parts` are the derivations. Text among them introduces the one that follows, and a pair such as
    ("mean", derivation) says what to call the quantity.

    `at` gives the rows of the table of values: a list of points, or one mapping in which some values are
    lists. Each result is checked by a second computation at the first of them, or at the point `check`.
    `units` maps names to text, and "value" to the unit of the quantity. Numbers have `digits` significant
    digits. `symbols` maps names to their LaTeX, and the text is set in 1 or 2 `columns` of `width` ems.
    Results are numbered, and their labels start with `label`. With `brief`, a rule gets one line in place of
    its argument. `index="ij"` gives a vector model's cluster and observation those subscripts.

    >>> import marginalize as mg
    >>> mean = mg.expect("exp(b)", mg.Normal("b", var="v"))
    >>> "1.6487" in mg.appendix(("mean", mean), at={"v": 1}, digits=5)
    True
    """
    options = Options(symbols, width, label, columns, index, reports.argue(brief))
    return reports.document(*_parts(parts), options, title, units, at, check, digits)


def _parts(parts: Iterable[Any]) -> tuple[list[Solved], list[tuple[str, ...]]]:
    """The derivations, and the paragraphs that come before each."""
    derivations: list[Solved] = []
    remarks: list[tuple[str, ...]] = [()]
    for part in parts:
        if isinstance(part, str):
            remarks[-1] += (" ".join(part.split()),)
        elif isinstance(part, Derivation):
            derivations.append(state(part))
            remarks.append(())
        elif (
            isinstance(part, tuple)
            and len(part) == 2
            and isinstance(part[0], str)
            and isinstance(part[1], Derivation)
        ):
            derivations.append(replace(state(part[1]), subject=replace(part[1].subject, quantity=part[0])))
            remarks.append(())
        else:
            raise ModelError(f"an appendix is made of derivations and text, not of {type(part).__name__}")
    if remarks.pop() or not derivations:
        raise ModelError("an appendix must end with a derivation: text introduces the one that follows it")
    return derivations, remarks
