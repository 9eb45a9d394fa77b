"""Limits how many calls are in flight and how fast they start, and orders the waits for them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from textopt_core.engine.storage.charges import Charge

# Enough passes of the event loop for several nested `gather` calls to wake each other.
_PASSES_TO_SETTLE = 16


class ConcurrencyLimit:
    """A limit on calls in flight that halves when the provider struggles, and then recovers."""

    def __init__(self, concurrency: int, pace: RateLimiter) -> None:
        self._most, self._pace = concurrency, pace
        self._limit = float(concurrency)
        self.taken = 0
        self._taken_at_cut = self.last_ticket = 0
        self._freed = asyncio.Event()

    async def take(self) -> int:
        """Wait for a slot, and return a ticket for `shrink`."""
        await self.wait_until(lambda: self.taken < (1 if self._pace.is_blind else int(self._limit)))
        self.taken += 1
        self.last_ticket += 1
        return self.last_ticket

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """The condition is tested again whenever a slot is given back."""
        while not condition():
            self._freed.clear()
            await self._freed.wait()

    def give_back(self) -> None:
        self.taken -= 1
        self._freed.set()

    def grow(self) -> None:
        self._limit = min(self._most, self._limit + 0.5)

    def shrink(self, ticket: int) -> None:
        if ticket > self._taken_at_cut:  # one cut for a whole wave of failures
            self._limit = max(1.0, self._limit / 2)
            self._taken_at_cut = self.last_ticket


class RateLimiter:
    """Spaces calls evenly, to keep within requests and tokens a minute.

    What a call will use is unknown when it starts, so it books the average and settles afterwards.
    """

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._a_request = 60 / requests_per_minute if requests_per_minute else 0.0
        self._a_token = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self.limited = bool(self._a_request or self._a_token)
        self._average: float | None = None
        self._next_start = 0.0

    @property
    def is_blind(self) -> bool:
        """Whether no call has yet shown how many tokens one takes."""
        return self._a_token > 0 and self._average is None

    def wait(self) -> float:
        return self._next_start - time.monotonic()

    def book(self) -> float:
        seconds = self._average or self._a_request
        self._next_start = max(self._next_start, time.monotonic()) + seconds
        return seconds

    def settle(self, booked: float, charge: Charge) -> None:
        tokens = charge.input_tokens + charge.output_tokens
        seconds = max(max(1, charge.model_calls) * self._a_request, tokens * self._a_token)
        self._next_start += seconds - booked
        self._average = seconds if self._average is None else 0.8 * self._average + 0.2 * seconds


class OrderedWaits:
    """Waits end in the order in which they began, each once the search is blocked again.

    So it does not matter whether a result was stored, quick or slow.
    """

    def __init__(self) -> None:
        self._owner = asyncio.current_task()
        self._waits: dict[asyncio.Event, asyncio.Task[Any] | None] = {}

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Leaving this block waits until all earlier ones have been left."""
        task, is_first = asyncio.current_task(), asyncio.Event()
        self._waits[is_first] = task
        try:
            yield
            if next(iter(self._waits)) is not is_first:
                await is_first.wait()
            await asyncio.sleep(0)
            is_alone = task is self._owner and len(self._waits) == 1
            for _ in range(0 if is_alone else _PASSES_TO_SETTLE):
                await asyncio.sleep(0)
        finally:
            del self._waits[is_first]
            if self._waits:
                next(iter(self._waits)).set()

    def cancel_others(self) -> None:
        """Cancel the tasks that still wait, as those of a `gather` do after one has raised."""
        for task in self._waits.values():
            if task is not None and task is not asyncio.current_task():
                task.cancel()
