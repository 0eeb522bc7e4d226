"""`help()` gives every public name its parameters and an example, and the examples run."""

import doctest
import inspect
import re
import shutil
from pathlib import Path

import pytest

import marginalize as mg
from marginalize.model.files.model_file import ModelFile

ROOT = Path(__file__).parent.parent
OPTIONAL = re.compile(r"(?:this needs |No module named ')(pandas|matplotlib|flint|statsmodels|bambi)")
# The package makes these itself, so users never call their constructors.
RESULTS = (mg.Derivation, mg.Reference, mg.Report, mg.Table)
# These serve other modules of the package, as do the methods of links and families and the rest of a law's.
INTERNAL = {
    "Fit.columns_behind",
    "Fit.read",
    "Fit.require_variance",
    "ModelFile.tables",
    "Table.require_resolves",
}


def public_names():
    found = {name: getattr(mg, name) for name in mg.__all__}
    found |= {f"families.{name}": getattr(mg.families, name) for name in mg.families.__all__}
    found |= {"Law.marginal": mg.Normal.marginal, "Law.sample": mg.Normal.sample}
    for owner in (mg.GLMM, mg.Fit, ModelFile, *RESULTS):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            # A fit shares the model's methods and their docstrings.
            if not name.startswith("_") and not (owner is mg.Fit and hasattr(mg.GLMM, name)):
                found[f"{owner.__name__}.{name}"] = method
    return {name: thing for name, thing in found.items() if name not in INTERNAL}


PUBLIC = public_names()


def parameters(thing):
    if inspect.ismodule(thing) or thing in RESULTS:
        return []
    if inspect.isclass(thing) and issubclass(thing, mg.families.Family):
        return thing.keywords
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    return [name for name in inspect.signature(thing).parameters if name != "self"]


def prose(thing):
    return (thing.__doc__ or "").partition(">>>")[0]


@pytest.mark.parametrize("name", PUBLIC)
def test_parameters_are_described(name):
    """In the docstring itself, or in one that it points to, as in "the options are those of `predict`"."""
    text, owner = prose(PUBLIC[name]), name.rpartition(".")[0]
    for other in re.findall(r"`(\w+)`", text):
        if pointed_to := PUBLIC.get(f"{owner}.{other}") or PUBLIC.get(other):
            text += prose(pointed_to)
    assert text.strip()
    assert [word for word in parameters(PUBLIC[name]) if not re.search(rf"\b{word}\b", text)] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_example_runs(name, tmp_path, monkeypatch):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", {}, name, None, None)
    assert example.examples, f"{name} has no example"
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    report = []
    failed, _ = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    if failed and (missing := OPTIONAL.search(report[0])):
        pytest.skip(f"needs {missing[1]}")
    assert not failed, "".join(report)


def test_the_api_reference_lists_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs" / "api").glob("*.md"))
    wanted = {*mg.__all__, *(f"families.{name}" for name in mg.families.__all__)} - {"families"}
    assert set(re.findall(r"^::: marginalize\.(\S+)", pages, re.MULTILINE)) >= wanted
