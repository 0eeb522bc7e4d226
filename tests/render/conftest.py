import re
import shutil
import subprocess

import pytest


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles a document, which must have no error, overfull line or missing character. Returns the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def run(source):
        (tmp_path / "document.tex").write_text(source, encoding="utf-8")
        command = [
            "pdflatex",
            "-interaction=nonstopmode",
            "-halt-on-error",
            "-no-shell-escape",
            "document.tex",
        ]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
        log = (tmp_path / "document.log").read_text(encoding="latin-1")
        assert re.findall(r"^(?:!|Overfull|Missing character).*\n.*", log, re.MULTILINE) == []
        assert finished.returncode == 0
        return log

    return run
