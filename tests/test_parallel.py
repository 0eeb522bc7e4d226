import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from marginalize import ModelError, parallel


def test_results_keep_their_order_on_an_executor():
    with ThreadPoolExecutor(3) as pool:
        assert parallel.run(abs, range(0, -1000, -1), executor=pool) == list(range(1000))
        assert parallel.run(abs, [], executor=pool) == []


def test_a_short_job_stays_in_this_process():
    assert parallel.run(lambda _: os.getpid(), range(3)) == [os.getpid()] * 3


def test_a_slow_start_does_not_make_a_job_look_long(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(parallel, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def task(item):
        clock.now += 0.001 if item else 2
        return os.getpid()

    assert set(parallel.run(task, range(2000), jobs=2)) == {os.getpid()}


def test_a_long_job_moves_to_workers_without_running_the_script_again(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, time\nfrom marginalize import parallel\n"
        "parallel._TRIAL_SECONDS = parallel._LONG_SECONDS = 0\n"
        "found = parallel.run(lambda i: (i, os.getpid()), range(20), jobs=2)\n"
        "print([i for i, _ in found] == list(range(20)), found[-1][1] != os.getpid())\n"
        "try: parallel.run(lambda i: time.sleep(0.2 * i) or 1 / (i - 2), range(100), jobs=2)\n"
        "except ZeroDivisionError: print('stopped')\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("True True\nstopped\n", "")


def test_an_exception_ends_the_run_and_cancels_the_rest():
    started = []

    def task(item):
        started.append(item)
        time.sleep(0.01)
        return 1 / item

    with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError):
        parallel.run(task, range(250), executor=pool)
    assert len(started) < 250


def test_progress_is_shown_on_request_but_not_to_a_file(capsys):
    parallel.run(abs, range(3), label="work")
    assert capsys.readouterr().err == ""
    parallel.run(abs, range(3), label="work", progress=True)
    assert "work" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{"jobs": 0}, {"jobs": 1.5}, {"executor": 4}])
def test_bad_options(options):
    with pytest.raises(ModelError, match=next(iter(options))):
        parallel.run(abs, [1], **options)
