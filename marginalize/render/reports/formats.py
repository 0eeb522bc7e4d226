"""A record in each form that needs no numbers, with the checks of a user's options."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any

from marginalize.errors import ModelError
from marginalize.render.latex.vectors import RESPONSE, read_index
from marginalize.render.reports import documents, fragments, prose
from marginalize.render.reports.numerics import Entry
from marginalize.render.reports.outline import Outline
from marginalize.render.reports.writers import Latex, Markdown, Plain
from marginalize.symbolic.points import by_name
from marginalize.symbolic.record import Record

Symbols = Mapping[Any, str] | None

FRAGMENTS = {"steps": fragments.steps, "formula": fragments.formula, "inline": fragments.inline}
FORMS = (*FRAGMENTS, "document")

# In ems. A fragment fits LaTeX's article class at every font size; the narrowest is 390 pt at 12 pt.
_FRAGMENT_WIDTH, _DOCUMENT_WIDTH, _SCREEN_WIDTH = 32.5, 45.0, 50.0
_WIDTHS = (20, 56)  # from a journal's column to the whole page


def fragment(
    record: Record, names: Collection[str], form: str, symbols: Symbols, width: Any, index: Any
) -> str:
    """`names` are those that `symbols` may set beside the record's own, such as one that cancelled."""
    return FRAGMENTS[form](*_writers(Latex, [record], names, symbols, _width(width, _FRAGMENT_WIDTH), index))


def markdown(record: Record, names: Collection[str], symbols: Symbols, title: Any, index: Any) -> str:
    entry = Entry(_writers(Markdown, [record], names, symbols, _SCREEN_WIDTH, index)[0])
    return "\n\n".join(documents.body([entry], read_title(title), {})) + "\n"


def methods(record: Record, names: Collection[str], symbols: Symbols, latex: bool) -> str:
    if latex:
        return prose.methods(*_writers(Latex, [record], names, symbols, _FRAGMENT_WIDTH))
    if symbols:
        raise ModelError("symbols are LaTeX, so they need latex=True")
    return prose.methods(Plain(Outline(record)))


def notebook(record: Record) -> str:
    return fragments.notebook(*_writers(Markdown, [record], (), None, _SCREEN_WIDTH))


def document_writers(
    records: Sequence[Record], names: Collection[str], symbols: Symbols, width: Any, index: Any
) -> list[Latex]:
    return _writers(Latex, records, names, symbols, _width(width, _DOCUMENT_WIDTH), index)


def _writers(
    kind: type[Latex],
    records: Sequence[Record],
    names: Collection[str],
    symbols: Symbols,
    width: float,
    index: Any = None,
) -> list[Latex]:
    outlines = list(map(Outline, records))
    known = {RESPONSE, *names, *(name for outline in outlines for name in outline.symbols)}
    table = {name: code.strip().strip("$") for name, code in read_texts(symbols, known, "LaTeX").items()}
    return [kind(outline, table, width, read_index(index)) for outline in outlines]


def read_texts(given: Mapping[Any, str] | None, names: Collection[str], what: str) -> dict[str, str]:
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"expected a mapping from each name to its {what}, got {type(given).__name__}")
    texts = by_name(given, frozenset(names))
    for name, value in texts.items():
        if not isinstance(value, str) or not value.strip(" $") or not value.isprintable():
            raise ModelError(
                f"the {what} of {name} must be one line of text, not {value!r} (use a raw string)"
            )
    return texts


def read_title(title: Any) -> str | None:
    if title is not None and not isinstance(title, str):
        raise ModelError(f"the title must be text, not {type(title).__name__}")
    return title


def _width(width: Any, default: float) -> float:
    if width is not None and not (isinstance(width, Real) and _WIDTHS[0] <= float(width) <= _WIDTHS[1]):
        raise ModelError(f"width is in ems, from {_WIDTHS[0]} to {_WIDTHS[1]}, not {width!r}")
    return default if width is None else float(width)
