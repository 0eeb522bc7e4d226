import runpy
from pathlib import Path

import pytest

HANDBOOK = Path(__file__).parents[2] / "derivations"
BUILD = runpy.run_path(str(HANDBOOK / "build.py"))


def test_the_stored_files_are_what_the_scripts_print():
    generated = BUILD["generate"]()
    stored = {path.name: path.read_text(encoding="utf-8") for path in HANDBOOK.glob("*.tex")}
    stored["README.md"] = (HANDBOOK / "README.md").read_text(encoding="utf-8")
    assert generated == stored, "run: python derivations/build.py"


def test_every_script_is_an_entry():
    assert {path.stem for path in HANDBOOK.glob("*.py")} == {"build", *BUILD["ENTRIES"]}


@pytest.mark.parametrize("entry", BUILD["ENTRIES"])
def test_entry_compiles(entry, pdflatex):
    pdflatex((HANDBOOK / f"{entry}.tex").read_text(encoding="utf-8"))
