"""The pool of a run's workers. It replaces a worker that dies."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from textopt_core import SetupError, TransientError
from textopt_ray.worker import Worker

_MAX_FAILED_STARTS = 3
_SECONDS_BETWEEN_CHECKS = 0.2


class Pool:
    """Leases workers to rollouts once they have started, so a pending actor blocks no rollout.

    Args:
        connect: Blocks until Ray is connected, and returns the number of workers to keep.
        new_worker: Asks the cluster for one more actor.
        rollouts_per_worker: How many rollouts a worker takes at a time.
        start_timeout: Seconds to wait while no worker is ready.
    """

    def __init__(
        self,
        connect: Callable[[], int],
        new_worker: Callable[[], Worker],
        rollouts_per_worker: int,
        start_timeout: float,
    ) -> None:
        self._connect, self._new_worker = connect, new_worker
        self._rollouts_per_worker, self._start_timeout = rollouts_per_worker, start_timeout
        self._workers: set[Worker] = set()
        self._free: asyncio.Queue[Worker] = asyncio.Queue()
        self._supervisor: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self._last_change = 0.0

    @asynccontextmanager
    async def lease(
        self, check: Callable[[], None]
    ) -> AsyncIterator[Callable[[Any], Awaitable[Any]]]:
        if self._supervisor is None:
            self._last_change = time.monotonic()
            self._supervisor = asyncio.create_task(self._supervise())
        worker = None
        while worker is None or worker.lost.is_set():
            check()
            self._raise_if_failed()
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BETWEEN_CHECKS):
                    worker = await self._free.get()
        try:
            check()
            yield worker.send
        finally:
            self._last_change = time.monotonic()
            self._free.put_nowait(worker)

    def close(self) -> None:
        if self._supervisor is not None:
            self._supervisor.cancel()
        Worker.close_all(self._workers)

    def _raise_if_failed(self) -> None:
        if self._failure:
            raise SetupError(self._failure)
        is_late = time.monotonic() - self._last_change > self._start_timeout
        if is_late and not any(worker.is_ready for worker in self._workers):
            raise SetupError(
                f"No Ray worker was ready within start_timeout={self._start_timeout:g} seconds. "
                "The cluster has no room for one, or the factory takes longer."
            )

    async def _supervise(self) -> None:
        try:
            count = await asyncio.to_thread(self._connect)
            async with asyncio.TaskGroup() as tasks:
                for _ in range(count):
                    tasks.create_task(self._keep_worker_running())
        except* SetupError as errors:
            self._failure = str(errors.exceptions[0])
        except* Exception as errors:
            self._failure = f"Ray could not start the workers: {errors.exceptions[0]!r}"

    async def _keep_worker_running(self) -> None:
        failed_starts = 0
        while True:
            self._workers.add(worker := self._new_worker())
            try:
                await worker.start()
            except TransientError as error:
                if (failed_starts := failed_starts + 1) == _MAX_FAILED_STARTS:
                    raise SetupError(f"Ray workers keep dying while they start. {error}") from None
            else:
                failed_starts = 0
                for _ in range(self._rollouts_per_worker):
                    self._free.put_nowait(worker)
                await worker.lost.wait()
            self._workers.remove(worker)
            worker.kill()  # an unreachable actor may still hold its resources
