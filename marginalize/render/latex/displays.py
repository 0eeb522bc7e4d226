"""Equations as the rows of an alignment that stays inside the margin."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter

from marginalize.render.latex.lines import break_lines, unbroken
from marginalize.render.latex.pieces import Box
from marginalize.render.latex.widths import width

_LEFT_SHARE = 0.27  # of the line: a wider left side gets a row of its own
_INDENT = 3.0  # ems: \qquad, and the space that an operator gains at the start of a row
_REFERENCE = r"\$(\\eqref\{[^{}]*\})\$"
_NUMBER = 3.0  # ems: an equation's number, and the space before it


def room(line: float) -> float:
    """How wide a piece that cannot break may be, in a line of that many ems."""
    return (1 - _LEFT_SHARE) * line - _INDENT - 1.5


@dataclass(frozen=True)
class Row:
    """`right` starts with its relation. A row that continues a chain has no `left`."""

    left: str
    right: str
    reason: str = ""
    label: str = ""  # if it has a number


def reference(label: str) -> Box:
    return Box(rf"\eqref{{{label}}}")


def aligned(rows: Sequence[Row], line: float, tags: bool) -> list[str]:
    """With `tags` amsmath sets each reason flush right, under its row if need be. Else they form a column."""
    lefts = [width(row.left) for row in rows]
    # A wide left side may stay in the column if nothing then has to break.
    is_roomy = max(lefts) + max(width(row.right) for row in rows) + 0.5 <= line * (
        1 if len(rows) == 1 else 0.8
    )
    column = max((left for left in lefts if is_roomy or left <= _LEFT_SHARE * line), default=0.0)
    rest = line - column - 0.5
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
        if row.label:
            lines[-1:], row = _numbered(lines[-1], row, rest)
        if row.reason:
            space = line - 2 if tags else line / 2
            parts = break_lines(row.reason, space, space)
            first, *others = (_tag(part) if tags else f"&& {_cell(part)}" for part in parts)
            lines[-1] += f" {first}"
            lines += [f"& {other}" for other in others]
    if any(row.label for row in rows):
        return [own + r" \notag" * (not re.search(r"\\(tag\*|label)\{", own)) for own in lines]
    return lines


def _numbered(last: str, row: Row, room: float) -> tuple[list[str], Row]:
    """The number takes the margin, so the reason follows the equation, or else stays in the row for a tag."""
    label, reason = rf" \label{{{row.label}}}", _cell(unbroken(row.reason))
    free, needed = room - _NUMBER - width(last.partition("&")[2]), width(row.reason) + 1
    if not reason:
        return [last + label], row
    if needed <= free:
        return [rf"{last} \quad {reason}{label}"], replace(row, reason="")
    if free < 0 and needed + _INDENT <= room - _NUMBER:  # the number would drop to a row of its own anyway
        return [last, rf"& \qquad {reason}{label}"], replace(row, reason="")
    return [last + label, "&"], row


def _runs(latex: str) -> Iterator[tuple[bool, str]]:
    r"""The runs of words and of maths in a reason, where each word has its own \text so that it can break."""
    pieces, depth = [], 0
    for token in re.findall(r"\\text\{[^{}]*\}|\\.|.", latex):
        is_word = depth == 0 and token.startswith(r"\text{")
        pieces.append((is_word, token[6:-1] if is_word else token))
        depth += (token == "{") - (token == "}")
    return ((is_word, "".join(text for _, text in run)) for is_word, run in groupby(pieces, itemgetter(0)))


def _tag(latex: str) -> str:
    text = "".join(run if is_word else f"${run}$" for is_word, run in _runs(latex))
    return rf"\tag*{{{re.sub(_REFERENCE, lambda found: found[1], text).strip()}}}"


def _cell(latex: str) -> str:
    return "".join(rf"\text{{{run}}}" if is_word else run for is_word, run in _runs(latex))
