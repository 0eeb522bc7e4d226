"""`marginalize curve`: a table of values, with each column labelled by its target."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from marginalize.cli import options
from marginalize.data import aligned
from marginalize.errors import DivergentError, ModelError, unknown

if TYPE_CHECKING:
    from marginalize.derivation import Derivation
    from marginalize.model.files.model_file import ModelFile


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_points(parser)
    parser.add_argument(
        "--approximations", action="store_true", help="add the usual shortcuts to the mean, and their errors"
    )
    options.add_digits(parser)
    parser.add_argument("--certify", action="store_true", help="prove the digits, with interval arithmetic")
    parser.add_argument("--csv", action="store_true", help="write CSV; the default for a .csv output file")
    options.add_output(parser)


def run(args: Namespace) -> int:
    from marginalize.data import csv_text

    described = options.described(args)
    axes = options.axes(args)
    points = options.grid(axes)
    columns = _columns(described, args.given)
    shortcuts, left_out = _approximations(described) if args.approximations else ([], [])
    columns += shortcuts
    known = frozenset().union(*(column.names for _, column in columns))
    for name in options.assignments(args.at, ""):
        if name not in known:
            raise unknown("name", name, sorted(known))
    needed = frozenset().union(*(column.inputs for _, column in columns))
    if missing := sorted(needed.difference(axes, described.values)):
        raise ModelError(f"missing a value for {', '.join(missing)}: add, say, --at {missing[0]}=0,1")
    shown = [name for name in axes if name in known]
    if len(shown) < len(axes):
        points = options.grid({name: axes[name] for name in shown})

    def row(point: dict[str, str]) -> list[object]:
        values = {**described.values, **point}
        found = [
            column.reference(
                {n: v for n, v in values.items() if n in column.names}, args.digits, args.certify
            )
            for _, column in columns
        ]
        return [*point.values(), *map(_cell, found)]

    labels = [*shown, *(label.replace("`", "") for label, _ in columns)]
    units = [described.units.get(name) for name in (*shown, *["value"] * len(columns))]
    header = [f"{label} ({unit})" if unit else label for label, unit in zip(labels, units, strict=True)]
    rows = [row(point) for point in points]
    notes = [note.replace("`", "") for note in columns[0][1].subject.notes]  # backquotes mark maths
    if args.csv or (args.output or "").lower().endswith(".csv"):
        options.emit(args, csv_text(header, rows))
    else:
        title = [described.title, ""] if described.title else []
        options.emit(args, "\n".join([*title, aligned([header, *rows]), *notes, *left_out]))
    return 0


def _cell(value: object) -> object:
    """A gradient is one cell, with its entries in brackets."""
    return f"[{', '.join(str(_cell(own)) for own in value)}]" if isinstance(value, tuple) else value


def _columns(described: ModelFile, given: list[str]) -> list[tuple[str, Derivation]]:
    """The quantity; beside a population's mean, the mean at b = 0; then the conditional means asked for."""
    from marginalize.model import GLMM
    from marginalize.model.files.typed_calls import split

    columns = list(described.parts().items())
    model = described.model
    if not isinstance(model, GLMM):
        return columns
    if _is_mean(described):
        try:
            at_zero = model.mean_at_zero()
        except ModelError:
            pass  # zero is no value of this effect, as for a frailty under a logarithm
        else:
            columns.append((at_zero.subject.title, at_zero))
    for text in given:
        values = options.assignments(split(text, ","), "--given b=2")
        label = ", ".join(f"{name} = {value}" for name, value in values.items())
        columns.append((f"mean given {label}", model.conditional_mean(values)))
    return columns


def _is_mean(described: ModelFile) -> bool:
    is_named = described.quantity.strip().lower().removesuffix("()") == "mean"
    return is_named and not described.operations.changes_quantity


def _approximations(described: ModelFile) -> tuple[list[tuple[str, Derivation]], list[str]]:
    """Each shortcut's value and error, and why any other does not apply."""
    from marginalize.model import GLMM
    from marginalize.model.quantities.approximations import METHODS

    model = described.model
    if not isinstance(model, GLMM) or not _is_mean(described):
        raise ModelError("--approximations is for the mean of a model")
    columns, left_out = [], []
    for method, (label, _) in METHODS.items():
        try:
            value, error = model.approximate_mean(method), model.approximation_error(method)
        except (ModelError, DivergentError) as reason:
            left_out.append(f"No {label} value: {reason}")
            continue
        if method != "b=0":  # the table has that value already
            columns.append((f"{label} approximation", value))
        columns.append((f"{label} error", error))
    return columns, left_out
