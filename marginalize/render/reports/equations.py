"""The rows of a record's displays: its model, its steps, its result and its conditions."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from sympy import Expr

from marginalize.render.arranging import in_order
from marginalize.render.latex.displays import Row
from marginalize.render.latex.laws import density, integrals_in
from marginalize.render.latex.lines import SPACE
from marginalize.render.latex.pieces import Box
from marginalize.render.latex.widths import width
from marginalize.render.reports.chains import Line
from marginalize.render.reports.naming import Named
from marginalize.render.reports.outline import Chain
from marginalize.render.reports.recognising import Recogniser
from marginalize.render.reports.unknowns import Unknown
from marginalize.render.reports.writers import Latex
from marginalize.symbolic.building import symbol, unsigned
from marginalize.symbolic.laws import Density, Law, Normal
from marginalize.symbolic.nodes.expectation import Expectation


def left_side(writer: Latex) -> str:
    """The quantity's notation, or else the problem itself."""
    notation = writer.outline.subject.notation
    return writer.notation(notation) if notation else writer.printer(writer.outline.problem)


def steps(writer: Latex, known: set[Expr] | None = None) -> list[Row]:
    """Each chain of equalities, with its reasons. `known` gathers what a document has derived by now."""
    rows = []
    introduced: set[Hashable] = set()
    for chain in writer.outline.chains:
        first, last = chain.lines[0], chain.lines[-1]
        if known is not None and isinstance(first.value, Expectation) and not last.value.has(Expectation):
            if first.value in known and chain.left is not None:
                chain = replace(chain, lines=(first, Line(last.value, ("as above",))))
            known.add(first.value)
        shown = list(_lines(writer, chain, introduced))
        shown = [(latex, [r for _, why in run for r in why]) for latex, run in groupby(shown, itemgetter(0))]
        if chain.left is not None:
            left = writer.printer(chain.left)
            if len(shown) == 2 and width(both := f"{shown[0][0]} = {shown[1][0]}") < writer.printer.room:
                shown = [(both, shown[0][1] + shown[1][1])]
        else:
            left = left_side(writer) if writer.outline.subject.notation or not shown[1:] else shown.pop(0)[0]
        if writer.outline.unknowns and shown[0][0] == left:
            shown.pop(0)
            rows += [] if shown else _alone(writer, left)
        for latex, why in shown:
            rows.append(Row(left, f"= {latex}", _remark(writer, why)))
            left = ""
    return rows


def _remark(writer: Latex, reasons: Iterable[str | Box]) -> str:
    pieces = [part for reason in dict.fromkeys(reasons) for part in ("; ", reason)][1:]
    return writer.remark(["(", *pieces, ")"]) if pieces else ""


def solved(writer: Latex, unknowns: Iterable[Unknown]) -> list[Row]:
    """Each root's equation, and those that it was turned into."""
    rows = []
    for unknown in unknowns:
        first, *others = (
            f"{writer.printer(own.left)} {SPACE}= {writer.printer(own.right)}" for own in unknown.equations
        )
        if unknown.bounds:
            first += rf"{SPACE}\text{{ with }}" + f",\\ {SPACE}".join(map(writer.flat, unknown.bounds))
        if unknown.varies_with:
            first += rf"{SPACE}\text{{ for each }}" + ", ".join(map(writer.flat, unknown.varies_with))
        rows.append(Row(writer.printer(unknown.symbol), rf"\text{{ solves }} {first}"))
        rows += [
            Row("", rf"\Leftrightarrow {latex}", _remark(writer, own.reasons))
            for latex, own in zip(others, unknown.equations[1:], strict=True)
        ]
    return rows


def _lines(writer: Latex, chain: Chain, introduced: set[Hashable]) -> Iterator[tuple[str, list[str | Box]]]:
    """Each line's LaTeX and reasons. Why an effect has its law, or an integral is left, is said once."""
    printer = writer.printer  # a new effect's name is local to its chain
    for line in chain.lines:
        new = _new_laws(line.value, printer.stated)
        printer = replace(printer, stated=printer.stated.union(new))
        is_said = (line.variables or line.is_verdict) and line.reasons in introduced
        reasons = () if is_said or (line.is_verdict and writer.outline.divergence) else line.reasons
        introduced.add(line.reasons)
        value = writer.outline.result if line.is_verdict and chain.left is None else line.value
        yield replace(printer, integrals=line.is_verdict)(value), [*reasons, *_introduced(writer, line, new)]


def _introduced(writer: Latex, line: Line, new: Sequence[Law]) -> list[Box]:
    """What the line's new effects are, and their laws."""
    names = [variable.name for variable in line.variables]
    equations = {
        variable.name: f"{writer.flat(symbol(variable.name))} = {writer.flat(unsigned(variable.value))}"
        for variable in line.variables
        if names.count(variable.name) == 1
    }
    stated = []
    for law in new:
        effects, relation, rest = writer.flat(law).partition(rf" {SPACE}\sim ")
        left = effects if law.effects[1:] else equations.pop(law.effects[0].name, effects)
        stated.append(left + relation + rest)
    return [Box(latex) for latex in (*equations.values(), *stated)]


def _new_laws(value: Expr, stated: frozenset[Law]) -> list[Law]:
    """The laws whose effects have names that are new, and that no other law in the line shares."""
    taken = {effect for law in stated for effect in law.effects}
    laws = in_order({law for node in integrals_in(value) for law in node.laws})
    effects = [effect for law in laws for effect in law.effects]
    return [law for law in laws if all(e not in taken and effects.count(e) == 1 for e in law.effects)]


def result(writer: Latex) -> list[Row]:
    printer = replace(writer.printer, integrals=True)
    left, right = left_side(writer), printer(writer.outline.result)
    return _alone(writer, left) if writer.outline.roots and left == right else [Row(left, f"= {right}")]


def _alone(writer: Latex, latex: str) -> list[Row]:
    """A function of roots, which no step changes. A bare root needs only its equation."""
    return [] if writer.outline.result.is_Symbol else [Row(latex, "")]


def one_each(definitions: Iterable[Named]) -> list[Named]:
    """eta(x1) and eta(x2) need one definition between them."""
    first: dict[str, Named] = {}
    return [
        definition
        for definition in definitions
        if first.setdefault(definition.head, definition) is definition
    ]


def defined(writer: Latex, definitions: Iterable[Named]) -> list[Row]:
    printer = replace(writer.printer, integrals=True)
    return [Row(printer(d.symbol), f"= {printer(d.value)}") for d in one_each(definitions)]


def laws(writer: Latex) -> list[Row]:
    rows = []
    for law in writer.outline.laws:
        effects, _, rest = writer.printer(law).partition(rf" {SPACE}\sim ")
        rows.append(Row(effects, rf"\sim {rest}"))
    return rows


def densities(writer: Latex) -> list[Row]:
    """The density of each law but the normal, which settles what its parameters mean."""
    rows = []
    for law in writer.outline.laws:
        if not isinstance(law, Normal | Density) and (pdf := density(law)) is not None:
            effect, (low, high) = writer.printer(law.effects[0]), map(writer.flat, law.support)
            is_bounded = any(end.is_finite is not False for end in law.support)
            support = rf",{SPACE}\quad {low} < {effect} < {high}" * is_bounded
            rows.append(Row(f"f({effect})", f"= {writer.printer(Recogniser({})(pdf))}{support}"))
    return rows


def provisos(writer: Latex) -> list[Row]:
    if writer.outline.divergence:
        return [Row(r"\text{but}", r"\ \text{it does not exist}")]
    return [
        Row(r"\text{and}" if i else r"\text{provided}", rf"\ {writer.printer(condition.holds)}")
        for i, condition in enumerate(writer.outline.conditions)
    ]


def where(rows: Sequence[Row], names: Sequence[Row]) -> list[Row]:
    """The rows, and then what their names stand for. A root that is the quantity itself comes first."""
    rows, names = (rows, names) if rows else (names[:1], names[1:])
    first = next((i for i, row in enumerate(names) if row.left), -1)
    return [
        *rows,
        *(replace(r, left=rf"\text{{where }} {r.left}") if i == first else r for i, r in enumerate(names)),
    ]


def punctuated(rows: Sequence[Row], last: str = ".") -> list[Row]:
    """A comma after each chain, as displays are part of a sentence."""
    ends = ["," if following.left else "" for following in rows[1:]] + [last]
    return [replace(row, right=row.right + end) for row, end in zip(rows, ends, strict=True)]
