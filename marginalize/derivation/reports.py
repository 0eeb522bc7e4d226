"""A derivation for its readers: LaTeX, Markdown and text, with the numbers that a document shows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_EVEN, Context, Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from marginalize.errors import AccuracyError, ModelError, unknown
from marginalize.precise.result import decimal
from marginalize.render.latex.laws import integrals_in
from marginalize.render.reports import console, documents, fragments, prose
from marginalize.render.reports.numerics import QUANTITY, Check, Entry, ExactPoint
from marginalize.render.reports.outline import Outline
from marginalize.render.reports.writers import Latex, Markdown, Plain
from marginalize.symbolic.building import SYMPY_LOCK
from marginalize.symbolic.expressions import is_sequence, items_of, to_expr
from marginalize.symbolic.points import Point, by_name, require_names
from marginalize.symbolic.record import Record

if TYPE_CHECKING:
    from marginalize.derivation.core import Derivation

_FRAGMENTS = {"steps": fragments.steps, "formula": fragments.formula, "inline": fragments.inline}
FORMS = (*_FRAGMENTS, "document")

# In ems. A fragment fits LaTeX's article class at every font size; the narrowest is 390 pt at 12 pt.
_FRAGMENT_WIDTH, _DOCUMENT_WIDTH, _SCREEN_WIDTH = 32.5, 45.0, 50.0
_WIDTHS = (20, 56)  # from a journal's column to the whole page
MAX_DIGITS = 200
MAX_POINTS = 1000
_GUARD_DIGITS = 10  # computed beyond those printed, so that the printed ones are correctly rounded
_SMALLEST = 1e-300  # doubles lose digits not far below
_DOUBLE_DIGITS = 12  # that `evaluate` vouches for


def latex(
    derivation: Derivation,
    form: str = "steps",
    *,
    symbols: Mapping[Any, str] | None = None,
    title: str | None = None,
    units: Mapping[Any, str] | None = None,
    at: Point | Sequence[Point] | None = None,
    check: Point | bool = True,
    digits: int = 10,
    width: float | None = None,
) -> str:
    """LaTeX that needs only amsmath and amssymb.

    `form` is "steps", "formula", "inline" (bare maths, for your own environment) or "document". `symbols`
    maps names to their LaTeX, and lines break at `width` ems. For the other options, see `appendix`.
    """
    if form not in FORMS:
        raise unknown("form", form, FORMS)
    if form == "document":
        return appendix(
            derivation,
            symbols=symbols,
            title=title,
            units=units,
            at=at,
            check=check,
            digits=digits,
            width=width,
        )
    if title is not None or units or at is not None:
        raise ModelError(f"title, units and at belong to latex('document'), not to the form {form!r}")
    with SYMPY_LOCK:
        return _FRAGMENTS[form](*_writers(Latex, [derivation], symbols, _width(width, _FRAGMENT_WIDTH)))


def appendix(
    *parts: Derivation | tuple[str, Derivation] | str,
    symbols: Mapping[Any, str] | None = None,
    title: str | None = None,
    units: Mapping[Any, str] | None = None,
    at: Point | Sequence[Point] | None = None,
    check: Point | bool = True,
    digits: int = 10,
    width: float | None = None,
) -> str:
    """A LaTeX document of one or more derivations. Text among them introduces the derivation that follows.

    A pair such as ("mean", derivation) says what to call the quantity.

    `at` gives the rows of the table of values: a list of points, or one mapping in which some values are
    lists. Each result is checked by a second computation at the first of them, or at the point `check`.
    `units` maps names to text, and "value" to the unit of the quantity.
    """
    derivations, remarks = _parts(parts)
    if not isinstance(digits, Integral) or not 1 <= digits <= MAX_DIGITS:
        raise ModelError(f"digits must be a whole number from 1 to {MAX_DIGITS}, not {digits!r}")
    names = frozenset().union(*(derivation.names for derivation in derivations))
    points = [] if at is None else _points(at, names)
    if not isinstance(check, bool):
        checked = _points([check], names)
    elif check and not points:
        checked = [] if any(derivation._solved.unsolved.inputs for derivation in derivations) else [{}]
    else:
        checked = points[:1] * check
    with SYMPY_LOCK:
        writers = _writers(Latex, derivations, symbols, _width(width, _DOCUMENT_WIDTH))
    given_units = _texts(units, names | {QUANTITY}, "unit")
    entries = [
        Entry(
            writer,
            own,
            _check(derivation, checked[0], int(digits)) if checked and writer.outline.integrates else None,
            tuple(_rounded(_value(derivation, point, int(digits)), int(digits)) for point in points),
        )
        for derivation, writer, own in zip(derivations, writers, remarks, strict=True)
    ]
    with SYMPY_LOCK:
        return documents.document(entries, points, _title(title), given_units)


def markdown(
    derivation: Derivation, *, symbols: Mapping[Any, str] | None = None, title: str | None = None
) -> str:
    """The model, the steps and the conditions as Markdown, with maths between dollar signs."""
    with SYMPY_LOCK:
        entry = Entry(_writers(Markdown, [derivation], symbols, _SCREEN_WIDTH)[0])
        return "\n\n".join(documents.body([entry], _title(title), {})) + "\n"


def methods(derivation: Derivation, *, symbols: Mapping[Any, str] | None = None, latex: bool = False) -> str:
    """A paragraph for a methods section: which target was computed, under what model, and how."""
    if symbols and not latex:
        raise ModelError("symbols are LaTeX, so they need latex=True")
    with SYMPY_LOCK:
        writer = (
            _writers(Latex, [derivation], symbols, _FRAGMENT_WIDTH)[0]
            if latex
            else Plain(Outline(derivation))
        )
        return prose.methods(writer)


def text(derivation: Derivation) -> str:
    with SYMPY_LOCK:
        return console.text(derivation)


def summary(derivation: Derivation) -> str:
    with SYMPY_LOCK:
        return console.summary(derivation)


def notebook(derivation: Derivation) -> str:
    with SYMPY_LOCK:
        return fragments.notebook(*_writers(Markdown, [derivation], None, _SCREEN_WIDTH))


def _parts(parts: Iterable[Any]) -> tuple[list[Derivation], list[tuple[str, ...]]]:
    """The derivations, and the paragraphs that come before each."""
    derivations: list[Any] = []
    remarks: list[tuple[str, ...]] = [()]
    for part in parts:
        if isinstance(part, str):
            remarks[-1] += (" ".join(part.split()),)
        elif isinstance(part, Record):
            derivations.append(part)
            remarks.append(())
        elif (
            isinstance(part, tuple)
            and len(part) == 2
            and isinstance(part[0], str)
            and isinstance(part[1], Record)
        ):
            derivations.append(replace(part[1], subject=replace(part[1].subject, quantity=part[0])))
            remarks.append(())
        else:
            raise ModelError(f"an appendix is made of derivations and text, not of {type(part).__name__}")
    if remarks.pop() or not derivations:
        raise ModelError("an appendix must end with a derivation: text introduces the one that follows it")
    return derivations, remarks


def _writers(
    kind: type[Latex], derivations: Sequence[Derivation], symbols: Mapping[Any, str] | None, width: float
) -> list[Latex]:
    outlines = [Outline(derivation) for derivation in derivations]
    names = {name for d, o in zip(derivations, outlines, strict=True) for name in (*d.names, *o.symbols)}
    table = {name: code.strip().strip("$") for name, code in _texts(symbols, names, "LaTeX").items()}
    return [kind(outline, table, width) for outline in outlines]


def _texts(given: Mapping[Any, str] | None, names: Iterable[str], what: str) -> dict[str, str]:
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"expected a mapping from each name to its {what}, got {type(given).__name__}")
    texts = by_name(given, frozenset(names))
    for name, value in texts.items():
        if not isinstance(value, str) or not value.strip(" $") or not value.isprintable():
            raise ModelError(
                f"the {what} of {name} must be one line of text, not {value!r} (use a raw string)"
            )
    return texts


def _title(title: Any) -> str | None:
    if title is not None and not isinstance(title, str):
        raise ModelError(f"the title must be text, not {type(title).__name__}")
    return title


def _width(width: Any, default: float) -> float:
    if width is not None and not (isinstance(width, Real) and _WIDTHS[0] <= float(width) <= _WIDTHS[1]):
        raise ModelError(f"width is in ems, from {_WIDTHS[0]} to {_WIDTHS[1]}, not {width!r}")
    return default if width is None else float(width)


def _points(at: Any, names: frozenset[str]) -> list[ExactPoint]:
    """The rows of a table. A float is the decimal that was typed, because the table prints that decimal."""
    if hasattr(at, "items") or not is_sequence(at):
        given = by_name(at, names)
        columns = {name: items_of(value) for name, value in given.items() if is_sequence(value)}
        if len(lengths := {len(column) for column in columns.values()}) > 1:
            sizes = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
            raise ModelError(f"the lists of values must be equally long, but {sizes}")
        count = max(lengths, default=1)
        rows = [{**given, **{n: c[i] for n, c in columns.items()}} for i in range(min(count, MAX_POINTS + 1))]
    else:
        rows = [by_name(point, names) for point in items_of(at)]
    if not 1 <= len(rows) <= MAX_POINTS:
        raise ModelError(f"a table takes from 1 to {MAX_POINTS:,} points")
    if any(row.keys() != rows[0].keys() for row in rows):
        raise ModelError("every point of the table must give the same names")
    return [{name: to_expr(value) for name, value in row.items()} for row in rows]


def _own(derivation: Derivation, point: ExactPoint) -> ExactPoint:
    return {name: value for name, value in point.items() if name in derivation.names}


def _value(derivation: Derivation, point: ExactPoint, digits: int, method: Any = "auto") -> Decimal:
    found = derivation.reference(_own(derivation, point), digits + _GUARD_DIGITS, method=method)
    return Decimal(decimal(found.value, digits + _GUARD_DIGITS - 2))


def _context(digits: int) -> Context:
    return Context(digits, ROUND_HALF_EVEN, MIN_EMIN, MAX_EMAX)


def _rounded(value: Decimal, digits: int) -> Decimal:
    """With exactly that many significant digits."""
    if not value:
        return Decimal(0)
    context = _context(digits)
    value = context.plus(value)
    return context.quantize(value, Decimal((0, (1,), value.adjusted() - digits + 1)))


def _check(derivation: Derivation, point: ExactPoint, digits: int) -> Check:
    point = _own(derivation, point)
    require_names(point, derivation._solved.unsolved.inputs)
    first = _value(derivation, point, digits)
    try:
        second, digits, methods = _second_opinion(derivation, point, digits)
    except AccuracyError as error:
        raise AccuracyError(
            f"the numerical check cannot be made (check=False leaves it out): {error}"
        ) from None
    context = _context(digits + _GUARD_DIGITS)
    if context.subtract(first, second).copy_abs() > first.copy_abs().scaleb(-digits, context):
        raise AccuracyError(
            f"the numerical check failed: {first} ({methods[0]}) is not {second} ({methods[1]})"
        )
    return Check(point, (_rounded(first, digits), _rounded(second, digits)), methods, digits)


def _second_opinion(
    derivation: Derivation, point: ExactPoint, digits: int
) -> tuple[Decimal, int, tuple[str, str]]:
    """The value by the most independent means there is, its digits, and what to call the two values."""
    from marginalize.fast import Evaluator

    unsolved = derivation._solved.unsolved
    if integrals_in(unsolved.result) - integrals_in(derivation.result):
        return _value(derivation, point, digits, "quadrature"), digits, ("Formula", "Quadrature")
    # The result is that very integral. `evaluate` would hand a hard point back to `reference` unnoticed.
    with SYMPY_LOCK:
        double, declined = Evaluator(derivation.subs(point)._solved.unsolved.result, [])({})
    if not len(declined) and _SMALLEST < abs(float(double)) < 1 / _SMALLEST:
        names = "Multiple precision", "Double precision"
        return Decimal.from_float(float(double)), min(digits, _DOUBLE_DIGITS), names
    names = f"Working to {digits + _GUARD_DIGITS} digits", f"Working to {2 * digits + _GUARD_DIGITS} digits"
    return _value(derivation, point, 2 * digits), digits, names
