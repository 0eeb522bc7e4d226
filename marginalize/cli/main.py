"""The entry point: choose a command, run it, and turn every failure into one line."""

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from marginalize.errors import MarginalizeError, ModelError, unknown

# Each command is a module here, with `configure(parser)` and `run(args) -> exit status`.
COMMANDS = {
    "curve": "a table of values, with the population average beside the value at b = 0",
    "derive": "the formula, the steps that lead to it, or a methods paragraph",
    "latex": "the formula, the steps or a whole document, in LaTeX",
    "code": "a stand-alone function in Python, R or C",
    "table": "write a table of reference values for a test suite",
    "check": "check a file of results against reference values",
    "predict": "predictions with intervals from a fitted model",
    "r-exporter": "print the R function that saves an lme4 or glmmTMB fit",
}
FAILED = 2  # 1 is kept for a check that ran and found a wrong value
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # 128 + the signal, as shells report them
_OPTION = re.compile(r"-h|-o|--|--[a-z][a-z-]*(=.*)?", re.DOTALL)
_SHIELD = " "

_EXAMPLE = """example:
  marginalize curve "-1.61464 - 0.39083*time + b" --link logit --family bernoulli \\
      --random "b ~ Normal(var=16.0037)" --at time=0,12

marginalize COMMAND --help lists a command's options."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise ModelError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except MarginalizeError as error:
        return _report(str(error))
    except KeyboardInterrupt:
        return _report("interrupted", _INTERRUPTED)
    except BrokenPipeError:
        _drop_output()
        return _BROKEN_PIPE
    except OSError as error:
        _drop_output()
        return _report(f"{error.filename or 'input or output failed'}: {error.strerror or error}")
    except MemoryError:
        return _report("out of memory")
    except Exception as error:
        if os.environ.get("MARGINALIZE_DEBUG"):
            raise
        return _report(f"internal error, {type(error).__name__}: {error} (MARGINALIZE_DEBUG=1 shows where)")
    return status


def _run(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print(_overview(), file=sys.stdout if words else sys.stderr)
        return 0 if words else FAILED
    name, *words = words
    if name == "--version":
        from importlib.metadata import version

        print("marginalize", version("marginalize"))
        return 0
    if name not in COMMANDS:
        raise unknown("command", name[:60], COMMANDS)
    command = import_module(f"marginalize.cli.{name.replace('-', '_')}")
    parser = _Parser(prog=f"marginalize {name}", description=COMMANDS[name])
    command.configure(parser)
    try:
        args = _parse(parser, words)
    except SystemExit:  # argparse has printed the help
        return 0
    return int(command.run(args))


def _overview() -> str:
    commands = "\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: marginalize COMMAND ...\n\nPopulation-averaged quantities of mixed models.\n\n"
        f"commands:\n{commands}\n\n{_EXAMPLE}"
    )


def _parse(parser: _Parser, words: list[str]) -> argparse.Namespace:
    """Parse, hiding a word such as "-1.6+b" behind a space, or argparse takes it for an option."""
    hidden = {_SHIELD + w: w for w in words if w[:1] == "-" and not _OPTION.fullmatch(w)}

    def restored(value: Any) -> Any:
        if isinstance(value, list):
            return [restored(item) for item in value]
        return hidden.get(value, value) if isinstance(value, str) else value

    args, extra = parser.parse_known_args([_SHIELD + w if _SHIELD + w in hidden else w for w in words])
    for word in restored(extra):
        if word.startswith("--"):
            known = [piece.strip("[]") for piece in parser.format_usage().split() if "--" in piece[:3]]
            raise unknown("option", word.partition("=")[0], known)
    if extra:
        parser.error(f"unexpected {restored(extra[0])[:60]!r}; put quotes around text that has spaces")
    return argparse.Namespace(**{name: restored(value) for name, value in vars(args).items()})


def _report(message: str, status: int = FAILED) -> int:
    print("marginalize:", " ".join(message.splitlines()), file=sys.stderr)
    return status


def _warn(message: Warning | str, *_: Any, **__: Any) -> None:
    _report(f"warning: {message}")


def _drop_output() -> None:
    """Python flushes standard output once more on exit, and would complain if that failed."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
