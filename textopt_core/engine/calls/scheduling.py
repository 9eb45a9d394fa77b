"""Limits how many calls are in flight and how fast they start, and orders their results."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from textopt_core.engine.storage.charges import Charge

# Enough iterations of the event loop for several nested `gather` calls to wake each other.
_LOOP_ITERATIONS = 16


class ConcurrencyLimit:
    """Limits the calls in flight by additive increase and multiplicative decrease (AIMD)."""

    def __init__(self, concurrency: int, rate: RateLimiter) -> None:
        self._maximum, self._rate, self._limit = concurrency, rate, float(concurrency)
        self.in_flight = self.last_sequence = self._sequence_at_decrease = 0
        self._released = asyncio.Event()

    async def acquire(self) -> int:
        """Wait for a slot, and return the attempt's sequence number."""
        await self.wait_until(
            lambda: self.in_flight < (1 if self._rate.needs_sample else int(self._limit))
        )
        self.in_flight += 1
        self.last_sequence += 1
        return self.last_sequence

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Test the condition again whenever a slot is released."""
        while not condition():
            self._released.clear()
            await self._released.wait()

    def release(self) -> None:
        self.in_flight -= 1
        self._released.set()

    def increase(self) -> None:
        self._limit = min(self._maximum, self._limit + 0.5)

    def decrease(self, sequence: int) -> None:
        """Halve the limit, unless the failed attempt started before the last decrease."""
        if sequence > self._sequence_at_decrease:
            self._limit = max(1.0, self._limit / 2)
            self._sequence_at_decrease = self.last_sequence


class RateLimiter:
    """Spaces calls evenly, to keep within the limits on requests and tokens per minute.

    A call's usage is unknown when it starts. It reserves the exponential moving average of the
    earlier calls' intervals, and the difference is corrected when it ends.
    """

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._per_request = 60 / requests_per_minute if requests_per_minute else 0.0
        self._per_token = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self._average: float | None = None
        self._next_start = 0.0

    @property
    def needs_sample(self) -> bool:
        """Whether tokens are limited, and no call has yet shown how many one takes."""
        return self._per_token > 0 and self._average is None

    def seconds_to_wait(self) -> float:
        return self._next_start - time.monotonic()

    def reserve(self) -> float:
        seconds = self._average or self._per_request
        self._next_start = max(self._next_start, time.monotonic()) + seconds
        return seconds

    def correct(self, reserved: float, charge: Charge) -> None:
        if not (self._per_request or self._per_token):
            return
        tokens = charge.input_tokens + charge.output_tokens
        seconds = max(max(1, charge.model_calls) * self._per_request, tokens * self._per_token)
        self._next_start += seconds - reserved
        self._average = seconds if self._average is None else 0.8 * self._average + 0.2 * seconds


class BatchOrder:
    """Returns batches in the order in which they were requested, however fast each one was.

    A batch returns only after the code that the previous one woke has run up to its next wait.
    """

    def __init__(self) -> None:
        self._owner = asyncio.current_task()
        self._waiting: dict[asyncio.Event, asyncio.Task[Any] | None] = {}

    @asynccontextmanager
    async def in_order(self) -> AsyncIterator[None]:
        """Leaving this block waits until all the blocks that were entered earlier have ended."""
        task, is_first = asyncio.current_task(), asyncio.Event()
        self._waiting[is_first] = task
        try:
            yield
            if next(iter(self._waiting)) is not is_first:
                await is_first.wait()
            await asyncio.sleep(0)
            is_alone = task is self._owner and len(self._waiting) == 1
            for _ in range(0 if is_alone else _LOOP_ITERATIONS):
                await asyncio.sleep(0)
        finally:
            del self._waiting[is_first]
            if self._waiting:
                next(iter(self._waiting)).set()

    def cancel_others(self) -> None:
        """Cancel the tasks that still wait, as those of a `gather` do after one has raised."""
        for task in self._waiting.values():
            if task is not None and task is not asyncio.current_task():
                task.cancel()
