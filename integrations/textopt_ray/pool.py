"""Keeps a run's workers alive, and lends them to rollouts."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from textopt_core import SetupError, TransientError
from textopt_core.integration import Send
from textopt_ray.worker import Worker

_STARTS = 3
_SECONDS_BETWEEN_CHECKS = 0.2


class Pool:
    """Only a started worker is lent, so one that the cluster has no room for holds nothing up.

    Args:
        connect: Blocks until Ray is connected, and says how many workers to keep.
        hire: Asks for one more.
        leases_each: How many rollouts a worker takes at a time.
        patience: Seconds to wait while no worker is ready.
    """

    def __init__(
        self,
        connect: Callable[[], int],
        hire: Callable[[], Worker],
        leases_each: int,
        patience: float,
    ) -> None:
        self._connect, self._hire = connect, hire
        self._leases_each, self._patience = leases_each, patience
        self._workers: set[Worker] = set()
        self._free: asyncio.Queue[Worker] = asyncio.Queue()
        self._staffing: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self._last_change = 0.0

    @asynccontextmanager
    async def lease(self, check: Callable[[], None]) -> AsyncIterator[Send]:
        if self._staffing is None:
            self._last_change = time.monotonic()
            self._staffing = asyncio.create_task(self._staff())
        worker = None
        while worker is None or worker.lost.is_set():
            check()
            self._require_hope()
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
        if self._staffing is not None:
            self._staffing.cancel()
        Worker.dismiss(self._workers)

    def _require_hope(self) -> None:
        if self._failure:
            raise SetupError(self._failure)
        is_late = time.monotonic() - self._last_change > self._patience
        if is_late and not any(worker.is_ready for worker in self._workers):
            raise SetupError(
                f"No Ray worker was ready within start_timeout={self._patience:g} seconds. The "
                "cluster has no room for one, or the factory takes longer."
            )

    async def _staff(self) -> None:
        try:
            count = await asyncio.to_thread(self._connect)
            async with asyncio.TaskGroup() as places:
                for _ in range(count):
                    places.create_task(self._keep_one())
        except* SetupError as errors:
            self._failure = str(errors.exceptions[0])
        except* Exception as errors:
            self._failure = f"Ray could not start the workers: {errors.exceptions[0]!r}"

    async def _keep_one(self) -> None:
        failed_starts = 0
        while True:
            self._workers.add(worker := self._hire())
            try:
                await worker.start()
            except TransientError as error:
                if (failed_starts := failed_starts + 1) == _STARTS:
                    raise SetupError(f"Workers die while they start. {error}") from None
            else:
                failed_starts = 0
                for _ in range(self._leases_each):
                    self._free.put_nowait(worker)
                await worker.lost.wait()
            self._workers.remove(worker)
            worker.kill()  # it may be only out of reach, and still hold its resources
