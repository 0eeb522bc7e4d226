"""Arbitrary-precision values of the special functions, in a context private to the thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpmath import MPContext

_local = threading.local()


@contextmanager
def context(bits: int) -> Iterator[MPContext]:
    """This thread's own mpmath context, at `bits` of precision for the length of the block."""
    if not hasattr(_local, "ctx"):
        _local.ctx = MPContext()
    with _local.ctx.workprec(bits):
        yield _local.ctx


def normal_cdf(ctx: MPContext, z: Any) -> Any:
    return ctx.ncdf(z)


def normal_pdf(ctx: MPContext, z: Any) -> Any:
    return ctx.npdf(z)


def expit(ctx: MPContext, z: Any) -> Any:
    return 1 / (1 + ctx.exp(-z))


def owen_t(ctx: MPContext, h: Any, a: Any) -> Any:
    raise NotImplementedError


def bivariate_cdf(ctx: MPContext, h: Any, k: Any, rho: Any) -> Any:
    raise NotImplementedError
