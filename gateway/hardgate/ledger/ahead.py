"""Works ahead on the other cores. It only saves time: what it fails to do, the caller does."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from pickle import UnpicklingError, dump, load
from signal import SIGKILL
from typing import BinaryIO, NoReturn, TypeVar

T = TypeVar("T")

#: More would mostly wait for the disk, and each takes memory.
MOST = 4
#: A running interlock on the same host comes first.
_NICENESS = 5


def spare_cores() -> int:
    """None where there are threads: a fork would copy their locks while they are held."""
    cores = len(os.sched_getaffinity(0))
    return min(cores, MOST) if cores > 1 and threading.active_count() == 1 else 0


@contextmanager
def ahead(
    job: Callable[[Path], T], paths: Sequence[Path], workers: int
) -> Iterator[Iterator[T | None]]:
    """The result for each path in turn, or None from where its worker failed.

    The workers are forks, so `hash` means the same to them. A full pipe keeps them from getting
    far ahead, and a broken one ends them if this process is killed.
    """
    with ExitStack() as held:
        pipes: list[BinaryIO] = []
        for turn in range(workers):
            ours, theirs = os.pipe()
            pipes.append(held.enter_context(os.fdopen(ours, "rb")))
            with os.fdopen(theirs, "wb") as results, suppress(OSError):
                if not (pid := os.fork()):
                    _work(job, paths[turn::workers], results, pipes)
                held.callback(_end, pid)
        yield map(_result, islice(cycle(pipes or [None]), len(paths)))


def _work(
    job: Callable[[Path], T], paths: Sequence[Path], results: BinaryIO, others: list[BinaryIO]
) -> NoReturn:
    try:
        for pipe in others:
            pipe.close()
        os.nice(_NICENESS)
        for path in paths:
            dump(job(path), results)
            results.flush()
    finally:
        os._exit(0)  # whatever happened, it must not go on as a second caller


def _result(pipe: BinaryIO | None) -> T | None:
    try:
        return load(pipe) if pipe else None
    except (EOFError, UnpicklingError):
        return None


def _end(pid: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, SIGKILL)
        os.waitpid(pid, 0)
