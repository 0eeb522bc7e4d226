"""Checks and the command line."""

import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import peers
from inputs import model, rng
from measure import ROOT, row, table, timed

import marginalize as mg

_LOGIT = "'m + b' --link logit --family bernoulli --random 'b ~ Normal(sd=s)'"
_TABLE = f"table {_LOGIT} --over m=-30:30 --over s=0.01:10"
_CURVE = "curve toenail.toml --at time=0..12/100"
_PREDICT = "predict toenail-fit.json --at treatment=itraconazole,terbinafine"
_COMMANDS = {
    "`--help`": "--help",
    "a first result: `curve`, 3 points, 30 digits": "curve toenail.toml --at time=0:12:6",
    "`curve`, 100 points": _CURVE,
    "`curve`, 1,000 points": "curve toenail.toml --at time=0..12/1000",
    "`curve`, 3 points, 300 digits": "curve toenail.toml --at time=0:12:6 --digits 300",
    "`curve`, 100 ICCs": f"{_CURVE} --quantity icc",
    "`curve`, 100 points, cloglog": f"{_CURVE} --link cloglog",
    "`curve`, 100 points, Student t": f"{_CURVE} --random 'b ~ StudentT(df=4, scale=sqrt(tau))'",
    "`derive`": "derive toenail.toml --link probit --form steps",
    "`curve`, 100 intercepts of a stated mean": f"{_CURVE} --solve beta0 --equals 0.2",
    "`curve`, the variances of one ICC": "curve toenail.toml --quantity icc --solve tau --equals 0.3",
    "`derive`, a series of order 4": "derive toenail.toml --series tau --order 4",
    "`latex`, a document": "latex toenail.toml --form document",
    "`code`, in C": "code toenail.toml --over time=0:18 --language c",
    "`table`, 1,000 points": f"{_TABLE} --points 1000 -o usual.csv",
    "`table`, 10,000 points": f"{_TABLE} --points 10000 -o large.csv",
    "`check`, 1,000 results": "check --results usual.csv --column value --table usual.csv",
    "`predict`, 200 rows": f"{_PREDICT} --at time=0..12/100",
    "`predict`, 20,000 rows": f"{_PREDICT} --at time=0..12/10000 --csv",
}


def checks():
    mean, over = model("logit").mean(), {"m": (-30, 30), "s": (0, 10)}
    table("`mg.check` of a logit mean, with default settings:", "function", "time", "verdict at 1e-12")
    for name, function in {
        "`evaluate`": mean.evaluate,
        "8-term probit mixture": peers.probit_mixture,
    }.items():
        seed = int(rng.integers(2**31))
        report, seconds = timed(
            mg.check, lambda f=function, **at: f(at), mean, over, rtol=1e-12, seed=seed, limit=60
        )
        row(name, seconds, "passes" if report.passed else "fails")


def commands():
    table("Whole commands, from the start of Python:", "command", "time")
    with tempfile.TemporaryDirectory() as folder:
        for name in "toenail.toml", "toenail-fit.json":
            Path(folder, name).symlink_to(ROOT / "examples" / name)
        # An installed package has its bytecode, which a checkout may lack.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        launch = partial(subprocess.run, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        for name, arguments in _COMMANDS.items():
            command = [sys.executable, "-m", "marginalize", *shlex.split(arguments)]
            row(name, min(timed(launch, command, limit=60)[1] for _ in range(2)))


def run():
    checks()
    commands()
