"""Regenerate the handbook: each entry's .tex file, and the index. Usage: python derivations/build.py"""

import io
import runpy
from contextlib import redirect_stdout
from pathlib import Path

HERE = Path(__file__).parent
ENTRIES = [
    "identity",
    "log",
    "counts",
    "probit",
    "logit",
    "bridge",
    "cloglog",
    "two_part",
    "ordinal",
    "tobit",
    "marginalised",
    "frailty",
    "traits",
    "mixed_logit",
    "series",
    "laplace",
]
INDEX = """\
# A handbook of marginal quantities

Each entry is a short script and the LaTeX document that it prints. To regenerate them all, and this index:

```text
python derivations/build.py
```

Compile an entry with `pdflatex`, twice for its equation numbers; it needs only amsmath and amssymb.
The scripts use only public operations, so for a model of your own, copy the nearest.
[docs/latex.md](../docs/latex.md) has the options. The tests check each entry's table against a
separate computation in SciPy.

| entry | script | document |
|---|---|---|
"""


def generate() -> dict[str, str]:
    """The text of each generated file, by its name."""
    files = {"README.md": INDEX}
    for entry in ENTRIES:
        with redirect_stdout(io.StringIO()) as printed:
            summary = runpy.run_path(str(HERE / f"{entry}.py"))["__doc__"].rstrip(".")
        files[f"{entry}.tex"] = printed.getvalue().rstrip() + "\n"
        files["README.md"] += f"| {summary} | [{entry}.py]({entry}.py) | [{entry}.tex]({entry}.tex) |\n"
    return files


if __name__ == "__main__":
    for name, text in generate().items():
        (HERE / name).write_text(text, encoding="utf-8", newline="\n")
