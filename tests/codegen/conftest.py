"""A fixture that runs generated code in each language."""

import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest


def _python(source, rows, folder):
    namespace = {}
    exec(source, namespace)
    name = re.findall(r"^def (\w+)", source, re.MULTILINE)[-1]
    return np.broadcast_to(namespace[name](*rows.T), len(rows))


def _c(source, rows, folder):
    name = re.findall(r"^double (\w+)", source, re.MULTILINE)[-1]
    width = rows.shape[1]
    (folder / "generated.c").write_text(source)
    (folder / "main.c").write_text(
        f"#include <stdio.h>\ndouble {name}({', '.join(['double'] * width) or 'void'});\n"
        f"int main(void) {{ double p[{width + 1}]; for (int i = 0; i < {len(rows)}; i++) {{\n"
        f"if (fread(p, sizeof *p, {width}, stdin) != {width}) return 1;\n"
        f"double value = {name}({', '.join(f'p[{i}]' for i in range(width))});\n"
        "fwrite(&value, sizeof value, 1, stdout); } }\n"
    )
    flags = ["-Wall", "-Wpedantic", "-Werror", "-trigraphs"]
    subprocess.run(["gcc", *flags, "generated.c", "main.c", "-lm", "-o", "run"], cwd=folder, check=True)
    return np.frombuffer(subprocess.check_output([folder / "run"], input=rows.tobytes()))


def _r(source, rows, folder):
    name = re.findall(r"^(\w+) <- function", source, re.MULTILINE)[-1]
    rows.T.tofile(folder / "in")
    (folder / "run.R").write_text(
        f"options(warn = 2)\n{source}\npoints <- matrix(readBin('in', 'double', {rows.size}), {len(rows)})\n"
        f"writeBin(do.call({name}, lapply(seq_len(ncol(points)), function(j) points[, j])), 'out')\n"
    )
    subprocess.run(["Rscript", "--default-packages=stats", "run.R"], cwd=folder, check=True)
    return np.fromfile(folder / "out")


class Runner(NamedTuple):
    language: str
    run: object


@pytest.fixture(
    params=[("python", None, _python), ("c", "gcc", _c), ("r", "Rscript", _r)], ids=lambda p: p[0]
)
def runner(request, tmp_path):
    """A language, and a function that runs source in it on rows of arguments."""
    language, program, run = request.param
    if program and not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return Runner(language, lambda source, rows: run(source, np.array(rows, dtype=float), tmp_path))
