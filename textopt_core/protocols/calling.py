"""Calls users' functions, sync or async, without blocking the loop."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

# The loop's default executor has a handful of threads, which would cap `concurrency`.
THREADS: ContextVar[Executor | None] = ContextVar("textopt_threads", default=None)


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`function` itself if it is async, else a coroutine function that runs it in a thread.

    One that has `is_instant = True` promises never to wait, and is called on the loop.
    """
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    ):
        return function
    if getattr(function, "is_instant", False) is True:  # a thread would cost more than the call
        return partial(_at_once, function)
    return partial(_in_thread, function)  # unlike a closure over THREADS, this pickles


async def _at_once(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


async def _in_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def call() -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # a future cannot carry it, and would never finish
            raise RuntimeError("the function raised StopIteration") from error

    loop = asyncio.get_running_loop()
    value = await loop.run_in_executor(THREADS.get(), copy_context().run, call)
    return await value if inspect.isawaitable(value) else value


def thread_pool(concurrency: int) -> ThreadPoolExecutor:
    """Threads start only as needed. The spare ones stand in for those stuck in timed-out calls."""
    return ThreadPoolExecutor(concurrency + 1024, "textopt")


def name_of(function: object) -> str:
    """A name for a function or callable object that is the same in every process."""
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__))
