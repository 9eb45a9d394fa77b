"""Calls users' functions, sync or async, without blocking the loop."""

from __future__ import annotations

import asyncio
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

# The loop's default executor has a handful of threads, which would cap `concurrency`.
THREADS: ContextVar[Executor | None] = ContextVar("textopt_threads", default=None)


def as_async(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`function` itself if it is async, else a coroutine function that runs it in a thread.

    A function with `is_instant = True` never blocks, so it is called directly on the event loop.
    """
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    ):
        return function
    if getattr(function, "is_instant", False) is True:  # a thread would cost more than the call
        return partial(_on_loop, function)
    return partial(_in_thread, function)  # unlike a closure over THREADS, this pickles


async def _on_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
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


class DaemonThreads(ThreadPoolExecutor):
    """Starts threads as needed. One that is stuck in a call does not keep the process alive.

    The standard pool joins its threads at exit. This inherits from it only because an event loop
    takes no other kind of default executor.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._started: list[threading.Thread] = []
        self._is_closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._is_closed:
            raise RuntimeError("The run is over, so it starts no more calls.")
        future: Future[Any] = Future()
        self._jobs.put(partial(self._run, future, partial(function, *args, **kwargs)))
        if not self._idle.acquire(blocking=False):
            thread = threading.Thread(target=self._work, name="textopt-call", daemon=True)
            thread.start()
            self._started.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_closed = True
        for _ in self._started:
            self._jobs.put(None)
        for thread in self._started if wait else ():
            thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            self._idle.release()

    @staticmethod
    def _run(future: Future[Any], call: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)


def name_of(function: object) -> str:
    """A name for a function or callable object that is the same in every process."""
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__))
