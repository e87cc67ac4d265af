"""Clocks and a memory gauge."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from joblib.externals import loky

import taskorder as to

Row = dict[str, Any]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def mean_results(tables: Iterable[Any]) -> Row:
    """The average accuracy and the forgetting, as means over some runs' tables."""
    values = np.mean([[to.average_accuracy(table), to.forgetting(table)] for table in tables], axis=0)
    return {"average_accuracy": values[0], "forgetting": values[1]}


def interleaved(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Median seconds for each. They take turns, so that a slow spell of the machine falls on all."""
    times = [{name: timed(work)[0] for name, work in contenders.items()} for _ in range(rounds)]
    return {name: median(each[name] for each in times) for name in contenders}


@contextmanager
def empty_compiler_cache() -> Iterator[None]:
    """Processes that start meanwhile share a new cache. Torch keeps its precompiled headers under TMPDIR."""
    with (
        TemporaryDirectory() as folder,
        patch.dict(os.environ, TMPDIR=folder, TORCHINDUCTOR_CACHE_DIR=folder),
    ):
        yield


def in_fresh_process(function: Callable[..., Row], *arguments: Any) -> Row:
    """The function's row, with the peak resident memory of its process and that one's workers together."""
    with loky.ProcessPoolExecutor(1) as pool:
        process = psutil.Process(pool.submit(lambda: psutil.Process().pid).result())
        future, peak = pool.submit(function, *arguments), 0
        while not future.done():
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            time.sleep(0.1)
        return future.result() | {"peak_mb": round(peak / 1e6)}
