"""The page for R users runs in R, through reticulate."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
PAGE = Path(__file__).parents[1] / "docs" / "r.md"
CHECKS = """
stopifnot(is.data.frame(risks), nrow(risks) == 4, nrow(pairs) == 6, dim(V) == c(4, 4))
eta <- fixef(model)[[1]]
sd <- sqrt(VarCorr(model)$herd[1])
want <- integrate(function(z) plogis(eta + sd * z) * dnorm(z), -12, 12, rel.tol = 1e-12)$value
stopifnot(abs(risks$estimate[1] / want - 1) < 1e-9, abs(sqrt(V[1, 1]) / risks$se[1] - 1) < 1e-9)
"""


def test_from_glmer_to_a_table_and_a_figure(tmp_path):
    for module in ("pandas", "matplotlib"):
        pytest.importorskip(module)
    probe = [RSCRIPT, "-e", "stopifnot(packageVersion('reticulate') >= '1.41', 'lme4' %in% .packages(TRUE))"]
    if not shutil.which(RSCRIPT) or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Rscript with lme4 and reticulate 1.41")
    if not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        pytest.skip("reticulate needs a Python with a shared library")
    blocks = re.findall(r"^```r\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    (tmp_path / "page.R").write_text("\n".join([*blocks, CHECKS]), encoding="utf-8")
    environment = {**os.environ, "RETICULATE_PYTHON": sys.executable}
    done = subprocess.run(
        [RSCRIPT, "page.R"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "population-averaged" in done.stdout
    assert (tmp_path / "risks.png").read_bytes().startswith(b"\x89PNG")
