"""Running many independent tasks: on any executor, on all cores where that pays, with progress."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import closing
from typing import TypeVar

from marginalize.errors import MarginalizeError, ModelError

T = TypeVar("T")
R = TypeVar("R")

_TRIAL_SECONDS = 1.0  # of work in this process, from which the length of the job is estimated
_SETUP_SECONDS = 3.0  # of the first item, which imports and compiles, say nothing about the others
_LONG_SECONDS = 6.0  # a worker takes a second or two to import SymPy, so a shorter job gains nothing
_BATCH_SECONDS = 0.5  # long enough to hide the cost of sending a batch, short enough to lose
_IDLE_SECONDS = 60  # after which a worker ends, so that none outlives a parent that was killed
_BATCHES = 256  # for the caller's executor, whose size and speed are unknown
_LARGEST_BATCH = 200
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    executor: Executor | None = None,
    jobs: int | None = None,
    progress: bool | None = None,
    label: str = "",
) -> list[R]:
    """`[function(item) for item in items]`, computed as `completed` describes."""
    with closing(
        completed(function, list(items), executor=executor, jobs=jobs, progress=progress, label=label)
    ) as results:
        found = dict(results)
    return [found[index] for index in range(len(found))]


def completed(
    function: Callable[[T], R],
    items: Sequence[T],
    *,
    executor: Executor | None = None,
    jobs: int | None = None,
    progress: bool | None = None,
    label: str = "",
) -> Generator[tuple[int, R], None, None]:
    """Each item's index and result, as they finish. An exception from `function` ends the run.

    Without an `executor` the work starts in this process, and moves to `jobs` processes (by default, all
    cores) once it proves long. Progress goes to standard error: by default, only if that is a terminal.
    Closing the generator cancels the work that is left.
    """
    from tqdm import tqdm

    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise ModelError(f"jobs must be a whole number from 1 up, not {jobs!r}")
    if executor is None:
        results = _locally(function, items, jobs)
    elif not hasattr(executor, "submit"):
        raise ModelError(f"executor must be a concurrent.futures executor, not {type(executor).__name__}")
    else:
        size = min(_LARGEST_BATCH, max(1, len(items) // _BATCHES))
        results = _in_batches(executor, function, items, 0, size, cancel=True)
    hidden = None if progress is None else not progress
    bar = tqdm(total=len(items), desc=label, disable=hidden, leave=False, delay=0 if progress else 0.5)
    with bar, closing(results):
        for result in results:
            bar.update()
            yield result


def _locally(
    function: Callable[[T], R], items: Sequence[T], jobs: int | None
) -> Generator[tuple[int, R], None, None]:
    elapsed = 0.0
    for done, item in enumerate(items):
        left = len(items) - done
        if jobs != 1 and left > 1 and elapsed > _TRIAL_SECONDS and elapsed / done * left > _LONG_SECONDS:
            # Unlike the standard pool, loky's neither forks nor runs the user's script again in each worker.
            import loky

            jobs = min(jobs or loky.cpu_count(), left)
            if jobs > 1:
                size = math.ceil(min(_BATCH_SECONDS * done / elapsed, left / (4 * jobs)))
                pool = loky.ProcessPoolExecutor(jobs, env=_ONE_THREAD, timeout=_IDLE_SECONDS)
                try:
                    yield from _in_batches(pool, function, items, done, size, cancel=False)
                finally:
                    pool.shutdown(kill_workers=True)  # ends what is left, and trips over cancelled futures
                return
        began = time.perf_counter()
        result = function(item)
        elapsed += max(time.perf_counter() - began - (0 if done else _SETUP_SECONDS), 0)
        yield done, result


def _in_batches(
    executor: Executor, function: Callable[[T], R], items: Sequence[T], first: int, size: int, *, cancel: bool
) -> Generator[tuple[int, R], None, None]:
    starts = {}
    try:
        for start in range(first, len(items), size):
            starts[executor.submit(_batch, function, items[start : start + size])] = start
        for future in as_completed(starts):
            yield from enumerate(future.result(), starts.pop(future))
    except BrokenExecutor as error:
        raise MarginalizeError("a worker process died; it may have run out of memory") from error
    finally:
        for future in starts if cancel else ():
            future.cancel()


def _batch(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [function(item) for item in items]
