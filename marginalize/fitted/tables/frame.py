"""The DataFrame that results come in. Importing this module needs pandas."""

import html
from collections.abc import Mapping
from typing import Any

from marginalize.extras import require

pandas = require("pandas")

LABELS = ("quantity", "target", "population", "units", "uncertainty")
NUMBERS = ("estimate", "se", "lower", "upper")


class Table(pandas.DataFrame):  # type: ignore[name-defined]
    """A DataFrame that prints the label columns, where all rows agree on them, once above the numbers.

    The labels are columns so that they survive `concat` and `to_csv`.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def split(self) -> tuple[list[str], Any]:
        """The common labels as lines, and a plain DataFrame of the rest."""
        plain = pandas.DataFrame(self)
        titles = list(plain.columns)
        common = [
            name for name in LABELS if titles.count(name) == 1 and plain[name].nunique(dropna=False) == 1
        ]
        if len(common) == len(titles):
            return [], plain
        return [f"{name}: {plain[name].iloc[0]}" for name in common], plain.drop(
            columns=common
        ) if common else plain

    def __repr__(self) -> str:
        lines, rest = self.split()
        return "\n".join([*lines, repr(rest)])

    def _repr_html_(self) -> str | None:
        lines, rest = self.split()
        body = rest._repr_html_()
        return body and f"<p>{'<br>'.join(map(html.escape, lines))}</p>{body}"


def table(rows: Mapping[str, Any], results: Mapping[str, Any], index: Any) -> Table:
    """The rows asked for, then the results. A column of the rows never hides a result, nor the reverse."""
    taken = {*LABELS, *NUMBERS, *results}
    given = {f"{name} (given)" if name in taken else name: column for name, column in rows.items()}
    return Table({**given, **results}, index=index)
