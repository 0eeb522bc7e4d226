"""Tables that stay inside the margin and the page, with no package."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from marginalize.render.latex.widths import width

_PADDING = 1.2  # ems: twice \tabcolsep
_ROWS = 30  # a tabular cannot break over pages


@dataclass(frozen=True)
class Column:
    """Cells in text mode, which can break where they are long."""

    head: str
    cells: tuple[str, ...]
    side: str = "r"

    def width(self) -> float:
        return max(width(rf"\text{{{cell}}}") for cell in (self.head, *self.cells))


def aligned_numbers(numbers: Sequence[str], pads: bool = True) -> Sequence[str]:
    """Plain decimals are padded so that their points line up."""
    if not (pads and numbers and all(re.fullmatch(r"-?[0-9]+\.?[0-9]*", number) for number in numbers)):
        return numbers
    tails = ["".join(number.partition(".")[1:]) for number in numbers]
    padding = "." + "0" * (max(map(len, tails)) - 1) if any(tails) else ""
    missing = [padding[len(tail) :] for tail in tails]
    return [n + (rf"\phantom{{{m}}}" if m else "") for n, m in zip(numbers, missing, strict=True)]


def tables(keys: Sequence[Column], values: Sequence[Column], line: float) -> Iterator[str]:
    """As many tables as it takes. Each repeats the `keys`, or numbers the points where those are too wide."""
    widest = line - 6

    def size(columns: Sequence[Column]) -> float:
        return sum(min(column.width(), widest) + _PADDING for column in columns)

    count = len(values[0].cells)
    if any(size([*keys, column]) > line for column in values):
        keys, values = [Column("Point", tuple(str(i + 1) for i in range(count)))], [*keys, *values]
    groups = [list(keys)]
    for column in values:
        if size([*groups[-1], column]) > line:
            groups.append(list(keys))
        groups[-1].append(column)
    for columns in groups:
        kinds = "".join(c.side if c.width() <= widest else f"p{{{widest:g}em}}" for c in columns)
        head, *body = (
            " & ".join(cells) + r" \\" for cells in zip(*((c.head, *c.cells) for c in columns), strict=True)
        )
        step = max(1, _ROWS // max(math.ceil(column.width() / widest) for column in columns))
        for start in range(0, count, step):
            rows = [r"\hline", head, r"\hline", *body[start : start + step], r"\hline"]
            # As a display, a table stays on the page of the sentence before it.
            yield "\n".join(
                [
                    r"\begin{gather*}",
                    rf"\begin{{tabular}}{{{kinds}}}",
                    *(f"  {row}" for row in rows),
                    r"\end{tabular}",
                    r"\end{gather*}",
                ]
            )
