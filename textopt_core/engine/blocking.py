"""Runs a coroutine from plain code, also where a loop is running already, as in a notebook."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from textopt_core.engine.calls.call import Halt
from textopt_core.utils.calling import DaemonThreads

P = ParamSpec("P")
T = TypeVar("T")

_GRACE_SECONDS = 2.0

# Loops are reused, because the user's asyncio objects, such as a semaphore or a database client,
# stay bound to the loop of the first run that used them.
_idle_loops: list[asyncio.AbstractEventLoop] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_loops.clear)


def run_blocking(
    coroutine: Coroutine[Any, Any, T], on_interrupt: Callable[[], None] | None = None
) -> T:
    """Run a coroutine on a loop in another thread. Ctrl-C cancels it and raises.

    With `on_interrupt`, the first Ctrl-C only calls that function, and the second one cancels.
    """
    try:
        loop = _idle_loops.pop()
    except IndexError:
        loop = asyncio.new_event_loop()
    # Frameworks run sync steps on the default executor, whose few threads would cap concurrency.
    threads = DaemonThreads()
    loop.set_default_executor(threads)
    task = loop.create_task(coroutine)
    done = threading.Event()

    def drive() -> None:
        try:
            loop.run_until_complete(task)
        except BaseException:  # the caller reads it from the task
            pass
        finally:
            threads.shutdown(wait=False)
            _idle_loops.append(loop)
            done.set()

    driver = threading.Thread(target=drive, name="textopt", daemon=True)
    try:
        driver.start()
        _wait(done)
    except KeyboardInterrupt:
        try:
            if on_interrupt is None:
                raise
            on_interrupt()
            _wait(done)
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            done.wait(1)
            raise
    except BaseException:
        loop.call_soon_threadsafe(task.cancel)
        raise
    driver.join()
    return task.result()


async def run_cancellable(coroutine: Coroutine[Any, Any, T], on_cancel: Callable[[], None]) -> T:
    """Cancelling calls `on_cancel`, and gives the coroutine two seconds to end by itself."""
    run = asyncio.create_task(coroutine)
    try:
        return await asyncio.shield(run)
    except asyncio.CancelledError:
        on_cancel()
        try:
            await asyncio.wait([run], timeout=_GRACE_SECONDS)
        finally:
            run.cancel()
            await asyncio.gather(run, return_exceptions=True)
        raise


def entry_points(
    job: Callable[Concatenate[Halt, P], Coroutine[Any, Any, T]],
) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """Make the blocking `name` and the async `aname` from `_name(halt, ...)`. They omit `halt`."""

    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        halt = Halt()
        return run_blocking(job(halt, *args, **kwargs), halt.interrupt)

    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        halt = Halt()
        return await run_cancellable(job(halt, *args, **kwargs), halt.interrupt)

    for prefix, function in (("", blocking), ("a", awaitable)):
        function.__name__ = function.__qualname__ = prefix + job.__name__.lstrip("_")
        function.__doc__, function.__module__ = job.__doc__, job.__module__
        function.__annotations__ = {}  # or documentation tools prefer them to the signature
        vars(function)["__signature__"] = inspect.signature(functools.partial(job, Halt()))
    return blocking, awaitable


def _wait(done: threading.Event) -> None:
    while not done.wait(0.02):  # an endless wait cannot be interrupted on every platform
        pass
