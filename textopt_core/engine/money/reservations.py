"""Reserves dollars for each call before it starts, so that calls in flight cannot overrun a cap."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.storage.charges import PICO, Charge, Kind
from textopt_core.engine.storage.journal import Journal
from textopt_core.errors import SearchStopped

# A system need not call its model on every row, so one free call proves little.
CALLS_TO_SEEM_FREE = 8
# Rows can differ a thousandfold in what they cost. The margin for that is gone after ten rollouts.
_FIRST_MARGIN = 1_000


class Payable(Protocol):
    """What a reservation needs to know of a call. `size` is roughly its number of characters."""

    kind: Kind

    @property
    def size(self) -> int: ...


@dataclass
class _Costs:
    """What the rollouts, or the reflections, of this invocation have cost."""

    first_margin: float = 1.0
    highest: float = 0.0
    largest_size: int = 1
    paid_calls: int = 0
    free_calls: int = 0
    in_flight: int = 0

    @property
    def is_known(self) -> bool:
        return self.paid_calls > 0 or self.free_calls >= CALLS_TO_SEEM_FREE

    def upper_estimate(self, call: Payable) -> float:
        margin = max(1, self.first_margin / max(1, self.paid_calls) ** 3)
        return margin * self.highest * max(1, call.size / self.largest_size)


class Reservations:
    """A call waits until the dollars left cover an upper estimate for it and for those in flight.

    So calls run one at a time until one has shown a cost, and again close to the cap. A call that
    is alone is refused only if the average cost is more than what is left.
    """

    def __init__(self, budget: BudgetTracker, journal: Journal) -> None:
        self._budget, self._journal = budget, journal
        rollouts = _Costs(_FIRST_MARGIN)
        self._costs = {"rollout": rollouts, "test": rollouts, "reflection": _Costs()}
        self._held: list[float] = []
        self._queue, self._released = asyncio.Lock(), asyncio.Event()

    def hold(self, call: Payable) -> AbstractAsyncContextManager[None]:
        """Reserves dollars for the call while the block runs."""
        return self._hold(call) if self._budget.caps_dollars else nullcontext()

    @asynccontextmanager
    async def _hold(self, call: Payable) -> AsyncIterator[None]:
        costs = self._costs[call.kind]
        async with self._queue:  # calls start in the order requested
            while self._held and not self._fits(call, costs):
                self._released.clear()
                await self._released.wait()
        average = self._journal.totals.mean_dollars(call.kind)
        if not self._held and average > self._budget.dollars_left(call.kind) + 1 / PICO:
            raise SearchStopped("max_cost_usd")
        self._held.append(dollars := costs.upper_estimate(call))
        costs.in_flight += 1
        try:
            yield
        finally:
            self._held.remove(dollars)
            costs.in_flight -= 1
            self._released.set()

    def record_cost(self, call: Payable, charge: Charge, *, has_failed: bool) -> None:
        costs = self._costs[call.kind]
        if self._budget.caps_dollars and charge.picodollars:
            costs.paid_calls += 1
            costs.highest = max(costs.highest, charge.picodollars / PICO)
            costs.largest_size = max(costs.largest_size, call.size)
        elif not has_failed:
            costs.free_calls += 1

    def _fits(self, call: Payable, costs: _Costs) -> bool:
        if costs.in_flight and not costs.is_known:
            return False
        needed = sum(self._held) + costs.upper_estimate(call)
        return needed <= self._budget.dollars_left(call.kind)
