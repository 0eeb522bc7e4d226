"""What a report says of a fit: where the model came from, and its estimates."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from math import isfinite

from marginalize.render.arranging import FIT_DIGITS
from marginalize.render.latex.pieces import digits
from marginalize.render.latex.tabulars import Column, aligned_numbers
from marginalize.render.reports import prose
from marginalize.render.reports.writers import Latex, Plain
from marginalize.symbolic.building import symbol
from marginalize.symbolic.record import Record


def as_printed(record: Record) -> Record:
    """A fit's quantity in vectors, where it has such a form, under the name that it was given."""
    subject = record.subject
    if subject.fit is None or (general := subject.fit.in_vectors(record.problem)) is None:
        return record
    given = {name: getattr(subject, name) for name in ("quantity", "notation", "symbol", "fit")}
    return replace(general, subject=replace(general.subject, **given))


def origin(writer: Plain) -> str:
    """The fitter and its formula, and how the symbols answer to them."""
    outline = writer.outline
    if (fit := outline.subject.fit) is None:
        return ""
    fitter, formula = fit.source
    how = [f"by {writer.text(fitter)}"] * bool(fitter) + [f"with the formula {writer.code(formula)}"] * bool(
        formula
    )
    sentences = [f"The model was fitted {', '.join(how)}."] * bool(how)
    if outline.ranks:
        x, z, beta, cov, offset = (writer.maths(symbol(name)) for name in ("x", "z", "beta", "G", "o"))
        sentences.append(
            f"Here {x} and {z} are rows of the design matrices of the fixed effects {beta} and of all the "
            f"random effects, whose covariance matrix is {cov}."
        )
        sentences += [f"The offset is {offset}."] * ("o" in outline.names)
    else:
        sentences.append(f"Its numbers are shown to {FIT_DIGITS} significant digits, and used in full.")
    return " ".join(filter(None, sentences))


def _rounded(value: float, count: int) -> tuple[str, int]:
    """The digits, and a power of ten if they need one."""
    exact = Decimal(f"{value:.{count - 1}e}")
    if not value or -3 <= exact.adjusted() < count + 1:
        return f"{exact:f}" if value else "0", 0
    return f"{exact.scaleb(-exact.adjusted()):f}", exact.adjusted()


def listed_estimates(writer: Plain) -> str:
    if (fit := writer.outline.subject.fit) is None:
        return ""

    def number(value: float, count: int) -> str:
        text, power = _rounded(value, count)
        if isinstance(writer, Latex):
            return writer.inline(digits(text, power))
        return f"{text}e{power}" if power else text

    rows = [own for own in fit.estimates() if isfinite(own.value)]
    items = (
        f"{writer.text(own.name)} {number(own.value, FIT_DIGITS)}"
        + (f" ({number(own.error, FIT_DIGITS - 1)})" if isfinite(own.error) else "")
        for own in rows
    )
    errors = " (standard errors)" * any(isfinite(own.error) for own in rows)
    return f"The estimates{errors} are {prose.listed(items)}."


def table(writer: Latex) -> Iterator[str]:
    if (fit := writer.outline.subject.fit) is None:
        return
    rows = fit.estimates()

    def column(head: str, values: list[float], count: int) -> Column:
        cells = iter(
            aligned_numbers(
                [digits(*_rounded(own, count)) for own in values if isfinite(own)], writer.has_tags
            )
        )
        return Column(head, tuple(writer.inline(next(cells)) if isfinite(own) else "" for own in values))

    columns = [column("Estimate", [own.value for own in rows], FIT_DIGITS)]
    if any(isfinite(own.error) for own in rows):
        columns.append(column("S.E.", [own.error for own in rows], FIT_DIGITS - 1))
    yield "The estimates are"
    yield from writer.tables(
        [Column("Parameter", tuple(writer.text(own.name) for own in rows), "l")], columns
    )
