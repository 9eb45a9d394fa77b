"""How many calls may be in flight, and how fast they may start."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from textopt_core.engine.pricing import Charge


class Slots:
    """A limit on calls in flight that halves when the provider struggles, and then recovers."""

    def __init__(self, concurrency: int, pace: Pace) -> None:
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


class Pace:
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
