"""Ordered, memory-bounded parallel maps over threads or a Dask cluster."""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from bouts.core.errors import InputError, make_missing_extra_error
from bouts.core.version import __version__

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a chunk and its features; more threads cost memory and gain little.
_MAX_DEFAULT_THREADS = 8
_CONNECT_TIMEOUT_S = 10
_NO_WORKER_TIMEOUT_S = 60
_thread_state = threading.local()  # only pool threads have the attribute `cancelled`
_client: ContextVar[Any] = ContextVar("client", default=None)


def count_threads(jobs: int | None) -> int:
    """Return the thread count for `jobs`: None is the default, -1 every core, -2 all but one."""
    if jobs == 0:
        raise InputError("jobs cannot be 0. Give a number of threads, or -1 for every core.")
    get_affinity = getattr(os, "sched_getaffinity", None)
    core_count = len(get_affinity(0)) if get_affinity else os.cpu_count() or 1
    if jobs is None:
        return min(core_count, _MAX_DEFAULT_THREADS)
    return min(jobs, 4 * core_count) if jobs > 0 else max(1, core_count + 1 + jobs)


def allocate_threads(jobs: int | None, task_count: int) -> list[int]:
    """Return each task's thread count. The tasks of an incomplete last round use idle threads."""
    thread_count = 1 if _client.get() is not None else count_threads(jobs)
    remainder = task_count % thread_count
    return [1] * (task_count - remainder) + [thread_count // max(remainder, 1)] * remainder


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], jobs: int | None, prefetch: int = 1
) -> Iterator[Result]:
    """Map `function` over `items` on threads, with up to `prefetch` pending items per thread."""
    thread_count = count_threads(jobs)
    if thread_count == 1:
        yield from map(function, items)
        return
    cancelled = threading.Event()

    def initialize_thread() -> None:
        _thread_state.cancelled = cancelled

    pool = ThreadPoolExecutor(thread_count, "bouts", initializer=initialize_thread)
    try:
        futures = (pool.submit(function, item) for item in items)
        for future in _prefetch_items(futures, prefetch * thread_count):
            while not wait([future], 0.2).done:
                pass  # once Polars is loaded, Ctrl-C does not interrupt a wait without a timeout
            yield future.result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def map_tasks(
    function: Callable[..., Result],
    tasks: Iterable[tuple[Any, ...]],
    jobs: int | None,
    prefetch: int = 1,
) -> Iterator[Result]:
    """Yield `function(*task)` in order, from the active cluster or else from threads."""
    if (client := _client.get()) is None:
        return map_in_order(lambda task: function(*task), tasks, jobs, prefetch)
    max_pending = (prefetch + 1) * max(sum(client.nthreads().values()), 1)
    futures = _prefetch_items((_submit(function, *task) for task in tasks), max_pending)
    return (_wait_for_result(client, future) for future in futures)


def broadcast_value(value: Result) -> Result:
    """Return a handle for an argument of many tasks, so that a cluster receives it once.

    The value is sent as a task, so that the scheduler can restore it when a worker is lost.
    """
    return value if _client.get() is None else _submit(_return_value, value)


def raise_if_cancelled() -> None:
    """Raise CancelledError in a pool thread whose map has ended; Ctrl-C reaches no such thread."""
    if hasattr(_thread_state, "cancelled") and _thread_state.cancelled.is_set():
        raise CancelledError


def run_in_subprocess(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`, which holds the GIL, in a worker process if this is a pool thread."""
    if not hasattr(_thread_state, "cancelled"):
        return function(*arguments)
    from loky import get_reusable_executor

    executor = get_reusable_executor(count_threads(None), env={"OPENBLAS_NUM_THREADS": "1"})
    return executor.submit(function, *arguments).result()


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Run `map_tasks` on the Dask scheduler at `address` inside this context; None is a no-op."""
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise make_missing_extra_error("A cluster", "cluster") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
        ) from None
    token = _client.set(client)
    try:
        _check_workers(client)
        yield
    except KilledWorker:
        raise InputError("One task killed several workers; they may be out of memory.") from None
    finally:
        _client.reset(token)
        client.close()


def _prefetch_items(items: Iterable[Item], max_pending: int) -> Iterator[Item]:
    """Yield each item after `max_pending` further items have been generated."""
    pending: deque[Item] = deque()
    for item in items:
        pending.append(item)
        if len(pending) > max_pending:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


class _OpaqueArgument:
    """Prevents Dask from searching a tuple or dataclass argument for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _return_value(value: Any) -> Any:
    return value


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    values = (item.value if isinstance(item, _OpaqueArgument) else item for item in arguments)
    return function(*values)


def _submit(function: Callable[..., Any], *arguments: Any) -> Any:
    from distributed import Future

    wrapped = (item if isinstance(item, Future) else _OpaqueArgument(item) for item in arguments)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return _client.get().submit(_call, function, *wrapped, pure=False)


def _wait_for_result(client: Any, future: Any) -> Any:
    worker_seen_s = time.monotonic()
    while True:
        try:
            return future.result(timeout=2)
        except TimeoutError:
            worker_seen_s = time.monotonic() if client.nthreads() else worker_seen_s
        if time.monotonic() - worker_seen_s > _NO_WORKER_TIMEOUT_S:
            raise InputError(f"The cluster has had no worker for {_NO_WORKER_TIMEOUT_S} s.")


def _check_workers(client: Any) -> None:
    def get_version() -> str | None:  # nested, so that a worker without bouts can unpickle it
        try:
            return __import__("bouts").__version__
        except ImportError:
            return None

    try:
        client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_S)
    except TimeoutError:
        raise InputError("The cluster has no workers. Start one: dask worker ADDRESS") from None
    for worker, version in client.run(get_version).items():
        if version != __version__:
            raise InputError(
                f"The worker {worker} has bouts {version or 'missing'}. Install {__version__}."
            )
