"""Equations as the rows of an alignment that stays inside the margin."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from marginalize.render.lines import break_lines, unbroken
from marginalize.render.widths import width

_LEFT_SHARE = 0.27  # of the line: a wider left side gets a row of its own
_INDENT = 3.0  # ems: \qquad, and the space that an operator gains at the start of a row
_GAP = 2.0  # ems before the column of reasons


def room(line: float) -> float:
    """How wide a piece that cannot break may be, in a line of that many ems."""
    return (1 - _LEFT_SHARE) * line - _INDENT - 1.5


@dataclass(frozen=True)
class Row:
    """`right` starts with its relation. A row that continues a chain has no `left`."""

    left: str
    right: str
    reason: str = ""


def aligned(rows: Sequence[Row], line: float) -> list[str]:
    """Reasons stand in a column if all of them fit there, and otherwise each under its equation."""
    lefts = [width(row.left) for row in rows]
    hanging = max(lefts) > _LEFT_SHARE * line
    if hanging and len(rows) == 1 and lefts[0] + width(rows[0].right) <= line:
        hanging = False
    column = max((left for left in lefts if not hanging or left <= _LEFT_SHARE * line), default=0.0)
    rest = line - column - 0.5
    wide = [left for left in lefts if left > column]
    widest = max([*wide, *(width(row.right) + bool(wide) for row in rows)])
    beside = widest + _GAP + max(width(row.reason) for row in rows) <= rest
    lines, indent = [], ""
    for row, left in zip(rows, lefts, strict=True):
        start = unbroken(row.left) + " " * bool(row.left)
        if row.left:
            indent = r"\quad " * (left > column)
        if left > column:
            first, *others = break_lines(row.left, rest, rest - _INDENT)
            lines += [f"&{first}", *(rf"&\qquad {other}" for other in others)]
            start = ""
        first, *others = break_lines(row.right, rest - width(indent), rest - _INDENT)
        lines += [f"{start}&{indent}{first}", *(rf"&\qquad {other}" for other in others)]
        if row.reason and beside:
            lines[-1] += f" && {_one_text(unbroken(row.reason))}"
        elif row.reason:
            lines += [
                rf"&\qquad {_one_text(part)}" for part in break_lines(row.reason, *[rest - _INDENT] * 2)
            ]
    return lines


def _one_text(latex: str) -> str:
    r"""Each word has its own \text so that a line can break after it. An author wants to see one."""
    return re.sub(r"(?:\\text\{[^{}]*\})+", lambda run: run[0].replace(r"}\text{", ""), latex)
