"""Time marginalize beside its peers, and print Markdown tables. The whole suite takes about five minutes.

It needs Linux or macOS, the `all` extra, and Rscript with lme4 for the section on fits.
"""

import argparse
import contextlib
import importlib
import io
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

SECTIONS = ["derive", "compose", "reference", "evaluate", "models", "fits", "code", "commands"]
PAGE = Path(__file__).resolve().parents[1] / "docs" / "speed.md"


class Tee(io.StringIO):
    """Keeps what it shows."""

    def write(self, text):
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


def run_section(name):
    section = importlib.import_module(f"sections.{name}")
    with contextlib.redirect_stdout(Tee()) as output:
        print(f"## {section.__doc__.rstrip('.')}")
        section.run()
        print()
    return output.getvalue()


def machine():
    described = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", described.read_text()) if described.exists() else None
    libraries = ", ".join(
        f"{n} {version(n)}" for n in ("NumPy", "SciPy", "SymPy", "mpmath", "gmpy2", "python-flint")
    )
    processor = named[1] if named else platform.machine()
    return (
        f"Hardware: {processor}, {os.cpu_count()} cores, {platform.system()}. "
        f"Python {platform.python_version()},\n{libraries}.\n"
    )


def replace(name, text):
    """Put the text between this part's two markers on the page."""
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, rest = PAGE.read_text(encoding="utf-8").split(start)
    PAGE.write_text(before + start + text + rest[rest.index(end) :], encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="section", help=f"{', '.join(SECTIONS)}; by default all"
    )
    parser.add_argument("--write", action="store_true", help="replace those figures in docs/speed.md")
    args = parser.parse_args()
    if unknown := set(args.sections).difference(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    print(machine(), flush=True)
    for name in args.sections or SECTIONS:
        # A process of its own, so that first calls are first calls whatever ran before.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            text = pool.submit(run_section, name).result()
        if args.write:
            replace("machine", machine())
            replace(name, text)


if __name__ == "__main__":
    main()
