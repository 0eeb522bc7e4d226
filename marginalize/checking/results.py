"""Checking a file of results that another language wrote."""

from collections.abc import Collection
from concurrent.futures import Executor

import numpy as np

from marginalize.checking.compare import reference_rows
from marginalize.checking.report import Report, Tolerance
from marginalize.checking.table import COLUMNS, Table
from marginalize.data import Rows, read_rows
from marginalize.data.disk import FilePath
from marginalize.derivation import Derivation, state
from marginalize.derivation.vectors import require_numbers
from marginalize.errors import ModelError
from marginalize.symbolic.numbers import Floats

_SAVED_DIGITS = 15  # what R's write.csv and spreadsheets keep
_FULL_DIGITS = 17


def check_results(
    path: FilePath,
    derivation: Derivation | Table,
    *,
    column: str | None = None,
    rtol: float = 1e-12,
    atol: float = 0.0,
    executor: Executor | None = None,
    jobs: int | None = None,
    progress: bool | None = None,
) -> Report:
    r"""Check a file that has a column for each input, and a `column` of results.

    Against a `Table`, rows are matched by their inputs, and a row that the file lacks is a failure.

    `path` is the file, and `derivation` gives the true values. `rtol`, `atol`, `executor` and `progress` are
    as in `check`, and `jobs` is the most processes to use.

    >>> import marginalize as mg
    >>> from pathlib import Path
    >>> mean = mg.expect("exp(m + b)", mg.Normal("b", var="v"))
    >>> _ = Path("mine.csv").write_text("m,v,mine\n0,2,2.718282\n")
    >>> mg.check_results("mine.csv", mean, column="mine", rtol=1e-6).passed
    True
    """
    tolerance = Tolerance(rtol, atol)
    if not isinstance(derivation, Derivation | Table):
        raise ModelError(f"expected a derivation or a table, got {type(derivation).__name__}")
    if isinstance(derivation, Derivation):
        require_numbers(state(derivation))
    cells = read_rows(path, [*derivation.names, *([column] if column else [])])
    if isinstance(derivation, Table):
        names = derivation.names
    else:
        names = tuple(sorted({*derivation.inputs, *named_in(cells, derivation.names)}))
    column = column or _result_column(cells, names)
    if column.casefold() in (name.casefold() for name in names):
        raise ModelError(f"{column} is an input, not a column of results")
    points = _points(cells, names)
    texts = cells.numbers(column, missing=True)
    values = np.array([float(text or "nan") for text in texts])
    faults = ["" if text else "has no value" for text in texts]
    if isinstance(derivation, Table):
        derivation.require_resolves(tolerance)
        found = _matches(cells, points, derivation)
        answered = {derivation.rows[index].inputs for index in found}
        absent = [row for row in derivation.rows if row.inputs not in answered]
        rows = [derivation.rows[index] for index in found] + absent
        values = np.append(values, [np.nan] * len(absent))
        faults += ["is not in the file"] * len(absent)
    else:
        rows = reference_rows(derivation, names, points, executor=executor, jobs=jobs, progress=progress)
    notes = [f"The results are column {column} of {path}."]
    digits = max(len((text or "").lower().partition("e")[0].replace(".", "").strip("+-0")) for text in texts)
    if 0 < digits < _FULL_DIGITS and 5 * 10.0**-digits > rtol:
        notes.append(f"They have at most {digits} digits, too few for this tolerance: print them with %.17g.")
    return Report(names, rows, values, faults, tolerance, len(texts), notes=tuple(notes))


def named_in(cells: Rows, names: Collection[str]) -> list[str]:
    """The names that have a column. A column spelt exactly like one name is not also another's."""
    others = {title.casefold() for title in cells.header if title not in names}
    return [name for name in names if name in cells.header or name.casefold() in others]


def _result_column(cells: Rows, names: tuple[str, ...]) -> str:
    """The one column that is no input. In a reference table with a column added, that is the new one."""
    taken = {name.casefold() for name in names}
    if "format" in cells:
        taken.update(COLUMNS)
    others = [title for title in cells.header if title.casefold() not in taken]
    if len(others) != 1:
        raise ModelError(
            f"{cells.source}: name the column of results (--column), out of {', '.join(cells.header)}"
        )
    return others[0]


def _points(cells: Rows, names: tuple[str, ...]) -> Floats:
    if missing := [name for name in names if name not in named_in(cells, names)]:
        raise ModelError(f"{cells.source} has no column for {missing[0]}; it has {', '.join(cells.header)}")
    points = np.array([[float(text or "nan") for text in cells.numbers(name)] for name in names])
    points = points.reshape(len(names), len(cells)).T
    if len(bad := np.argwhere(~np.isfinite(points))):
        raise cells.error(bad[0, 0], f"{names[bad[0, 1]]} is not a finite number")
    return points


def _matches(cells: Rows, points: Floats, table: Table) -> list[int]:
    """For each point, the table's row with the same inputs, exactly or else as R would save them."""

    def saved(point: Collection[float]) -> tuple[float, ...]:
        return tuple(float(f"{value:.{_SAVED_DIGITS}g}") for value in point)

    exact = {row.inputs: index for index, row in enumerate(table.rows)}
    rounded: dict[tuple[float, ...], list[int]] = {}
    for inputs, index in exact.items():
        rounded.setdefault(saved(inputs), []).append(index)
    found = []
    for line, point in enumerate(map(tuple, points.tolist())):
        choices = [exact[point]] if point in exact else rounded.get(saved(point), [])
        if len(choices) != 1:
            raise cells.error(line, "these inputs are not a row of the table; print them with %.17g")
        found += choices
    return found
