"""Breaking a formula into lines.

The printer leaves control characters in its LaTeX, which users' text never holds: they mark where a line may
break, and how deep in brackets that is.
"""

import re

from marginalize.render.latex.widths import width

SPACE = "\x01"  # before an operator, after a comma, between words
PRODUCT = "\x02"  # between factors: a line that starts here starts with a multiplication sign
LAST_RESORT = "\x03"  # inside a long name or number, or just inside a bracket
DEEPER, SHALLOWER = "\x04", "\x05"

_PENALTY = {SPACE: 0.0, PRODUCT: 0.8, LAST_RESORT: 30.0}  # in lines
_PER_BRACKET = 1.2
_TIMES = r"\times "
_MARKS = re.compile("[\x01-\x05]")


def unbroken(latex: str) -> str:
    return _MARKS.sub("", latex)


def break_lines(latex: str, first: float, later: float) -> list[str]:
    """Lines within `first` and then `later` ems: few, even, and broken as far out of brackets as can be."""
    if width(latex) <= first:
        return [unbroken(latex).strip()]
    texts, marks, penalties, depth = [], [], [], 0
    parts = re.split("([\x01-\x03])", SPACE + latex)
    for mark, text in zip(parts[1::2], parts[2::2], strict=True):
        texts.append(unbroken(text))
        marks.append(mark)
        penalties.append(_PENALTY[mark] + _PER_BRACKET * depth)
        depth += text.count(DEEPER) - text.count(SHALLOWER)
    widths = [width(text) for text in texts]

    # best[i] is the cost of setting the pieces from i on, and where the next line then starts.
    count = len(texts)
    best = {count: (0.0, count)}
    for start in reversed(range(count)):
        room = later if start else first
        used = width(_TIMES) * (marks[start] == PRODUCT)
        options: list[tuple[float, int]] = []
        for end in range(start + 1, count + 1):
            used += widths[end - 1]
            if used > room and options:
                break
            slack = (1 - used / room) ** 2 * (0.5 if end < count else 0.2)
            options.append((1 + penalties[start] + slack + best[end][0], end))
        best[start] = min(options)

    lines, start = [], 0
    while start < count:
        end = best[start][1]
        text = "".join(texts[start:end]).strip(" ").removeprefix(r"\,")
        lines.append(_TIMES * (marks[start] == PRODUCT) + text + " " * text.endswith("\\"))
        start = end
    return lines
