"""Generated code for quantities in vectors, run in each language against NumPy and SciPy."""

import math
import shutil
import subprocess

import numpy as np
import pytest
from scipy import integrate, special, stats

import marginalize as mg

LAW = mg.Normal("b", cov="G")
G = [[0.36, 0.05], [0.05, 0.16]]
AT = {"G": G, "beta": [-0.4, 0.7, 0.2], "x": [1, 2, -0.5], "z": [1, 2]}
PROBIT = mg.expect("Phi(x'beta + z'b)", LAW)


def python(source, calls, lengths, folder):
    made = {}
    exec(source, made)
    return [float(made["f"](*arguments)) for arguments in calls]


def r(source, calls, lengths, folder):
    def typed(value):
        entries = f"c({', '.join(map(str, np.ravel(value)))})"
        return f"matrix({entries}, {len(value)}, byrow = TRUE)" if np.ndim(value) == 2 else entries

    lines = [f'cat(sprintf("%.17g ", f({", ".join(map(typed, arguments))})))' for arguments in calls]
    (folder / "f.R").write_text("\n".join([source, *lines]))
    return list(map(float, subprocess.check_output(["Rscript", "f.R"], cwd=folder, text=True).split()))


def c(source, calls, lengths, folder):
    def typed(value):
        return f"(double[]){{{', '.join(map(str, np.ravel(value)))}}}" if np.ndim(value) else str(value)

    lines = [f'printf("%.17g ", f({", ".join([*map(typed, own), *map(str, lengths)])}));' for own in calls]
    (folder / "f.c").write_text("\n".join([source, "#include <stdio.h>", "int main(void) {", *lines, "}"]))
    subprocess.run(["gcc", "-Wall", "-Werror", "f.c", "-lm"], cwd=folder, check=True)
    return list(map(float, subprocess.check_output([folder / "a.out"], text=True).split()))


@pytest.fixture(params=[(python, None), (r, "Rscript"), (c, "gcc")], ids=["python", "r", "c"])
def run(request, tmp_path):
    function, program = request.param
    if program and not shutil.which(program):
        pytest.skip(f"{program} is not installed")

    def values(quantity, calls, lengths, **options):
        return function(quantity.code(function.__name__, name="f", **options), calls, lengths, tmp_path)

    return values


def test_a_formula_and_what_is_no_model(run):
    changes = [{}, {"G": [[1, 2], [2, 4]]}, {"z": [0, 0]}, {"G": [[1, 2], [2, 1]]}, {"G": [[1, 0], [0.5, 1]]}]
    want = [*special.ndtr(0.9 / np.sqrt([2.2, 26, 1])), math.nan, math.nan]
    found = run(PROBIT, [list({**AT, **own}.values()) for own in changes], [2, 3])
    assert found == pytest.approx(want, rel=1e-10, nan_ok=True)


def test_a_product_that_cancels_gives_no_wrong_digits(run):
    calls = [([0.1, 0.2, -0.3], [1, 1, 1], 0), ([0.1, 0.2, -0.3], [1, 1, 1], 1)]
    found = run(mg.expect("x'beta + y + z'b", LAW), calls, [3])
    assert found == pytest.approx([math.nan, 1], nan_ok=True)


def test_an_integral_in_a_fitted_model(run):
    mean = mg.expect("expit(x'beta + z'b)", LAW)
    want = integrate.quad(lambda u: special.expit(0.9 + u * 1.2**0.5) * stats.norm.pdf(u), -12, 12)[0]
    over = {"x′beta": (-2, 2), "z'G z": (0, 2)}
    assert run(mean, [list(AT.values())], [2, 3], over=over, rtol=1e-8) == pytest.approx([want], rel=1e-8)
    fitted, over = PROBIT.subs({"beta": AT["beta"], "G": G}), {"x": (-3, 3), "z": [(1, 1), (0, 5)]}
    assert run(fitted, [(AT["x"], AT["z"])], [3, 2], over=over) == pytest.approx(
        [special.ndtr(0.9 / 2.2**0.5)]
    )


def test_a_gradient_takes_its_direction(run):
    slope = mg.expect("exp(z'b + w'b)", LAW).subs({"w": [0, 1]}).diff("z")
    want = math.exp(2.1 / 2) * (np.array(G) @ [1, 3])
    assert run(slope, [(G, [1, 2], unit) for unit in ([1, 0], [0, 1])], [2]) == pytest.approx(want, rel=1e-10)


def test_design_matrices_and_wrong_lengths_in_python():
    made = {}
    exec(PROBIT.code("python", name="f"), made)
    x = np.array([AT["x"], [0, 0, 0]])
    assert made["f"](**{**AT, "x": x}) == pytest.approx([special.ndtr(0.9 / 2.2**0.5), 0.5])
    with pytest.raises(ValueError, match="beta, x"):
        made["f"](**{**AT, "beta": [1]})
    with pytest.raises(mg.ModelError, match="x'beta"):
        PROBIT.code("python", over={"x": (0, 1)})


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_design_matrices_in_r(tmp_path):
    calls = [list({**AT, "x": [AT["x"], [0, 0, 0], AT["x"]], "z": [[1, 2], [1, 2], [0, 0]]}.values())]
    want = special.ndtr([0.9 / 2.2**0.5, 0, 0.9])
    assert r(PROBIT.code("r", name="f"), calls, [], tmp_path) == pytest.approx(want, rel=1e-10)
