"""Enforces `max_metric_calls`, `max_cost_usd` and `max_seconds`, and estimates what they leave."""

from __future__ import annotations

import asyncio
import math
import time
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TypeAlias

from textopt_core.engine.storage.charges import PICO, Charge, Kind, Totals
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.task.splits import Splits
from textopt_core.errors import SearchStopped
from textopt_core.protocols.events import Budget, Spend

# Later candidates are longer than those measured so far, so they are slower and cost more.
MARGIN = 1.25
_UNLIMITED = 10**12
SHARE_FOR_TEST = 1 / 3
# A call in flight at the deadline has been paid for, so it gets a moment to finish.
_GRACE_SECONDS = 1.0

# The names under which the journal stores latencies. Calls that run at once share their seconds.
_PER_ROLLOUT, _PER_REFLECTION = "seconds_a_rollout", "seconds_a_reflection"
_PER_BATCH = "seconds_to_reflect"

Allowance: TypeAlias = tuple[int, str]


class BudgetTracker:
    """Checks each batch and each attempt against the caps before it starts.

    The caps apply to the journal's totals, which cover all invocations of the run.

    Attributes:
        used: The calls that this invocation's search has requested, replayed or not.
        replaying: Every call so far came from the journal. While that is so, estimates are based
            on `used`, so that a resumed search repeats its decisions however little is left.
    """

    def __init__(self, budget: Budget, journal: Journal, splits: Splits) -> None:
        self.used = Totals()
        self.replaying = True
        self._budget, self._journal, self._splits = budget, journal, splits
        self._started = time.monotonic()
        self._requested: set[str] = set()
        self._charged: set[str] = set()
        self._checksum = 0  # of the requested keys, which differ once a resume takes another path
        self._rollout_cost = 0.0
        self._test_timed_out = False
        self.caps_dollars, self.caps_seconds = bool(budget.max_cost_usd), bool(budget.max_seconds)
        self.needs_estimates = self.caps_dollars or self.caps_seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return (self._budget.max_seconds or math.inf) - self.seconds

    @property
    def is_endless(self) -> bool:
        """Whether dollars are the only cap, and no call has cost any."""
        budget = self._budget
        has_other_cap = budget.max_metric_calls is not None or self.seconds_left < math.inf
        return not has_other_cap and not self.used.picodollars

    def spend(self) -> Spend:
        totals = self._journal.totals
        return Spend(totals.calls["rollout"], totals.picodollars / PICO, self.seconds)

    def count_request(self, kind: Kind, key: str) -> None:
        """Count a call when the search first requests it."""
        if key not in self._requested:
            self._requested.add(key)
            self.used.calls[kind] += 1
            self._checksum = zlib.crc32(key.encode(), self._checksum)

    def count_charge(self, kind: Kind, key: str, charge: Charge) -> None:
        """Count what a requested call cost, once."""
        if key not in self._charged:
            self._charged.add(key)
            self.used.pay(kind, charge)
            if kind == "rollout":
                # An exponential moving average that rises fast and falls slowly, as prompts grow.
                step = charge.picodollars / PICO - self._rollout_cost
                self._rollout_cost += step * (
                    0.02 if step < 0 else 0.2 if self._rollout_cost else 1
                )

    def check_batch(self, kind: Kind, new_calls: int, unpaid_rollouts: int) -> None:
        """Stop the search unless `max_metric_calls` covers the whole batch."""
        cap = self._budget.max_metric_calls
        total = self._journal.totals.calls["rollout"] + unpaid_rollouts + new_calls
        if kind == "rollout" and cap is not None and total > cap:
            raise SearchStopped("max_metric_calls")
        self.replaying = False

    def check_attempt(self, kind: Kind, in_flight: int | None = None) -> None:
        """Stop the search if the dollars or the seconds have run out.

        Given the calls `in_flight`, also stop if too little would be left for one validation.
        """
        keeps_reserve = in_flight is not None and kind != "test" and self._splits.validation
        rollouts = len(self._splits.validation) + (in_flight or 0) if keeps_reserve else 0
        if self.caps_dollars and self.dollars_left(kind) <= rollouts * self._rollout_cost:
            raise SearchStopped("max_cost_usd")
        is_timed = self.caps_seconds and kind != "test"
        if self._test_timed_out or (is_timed and self.seconds_left <= rollouts * self._latency()):
            raise SearchStopped("max_seconds")

    def dollars_left(self, kind: Kind, totals: Totals | None = None) -> float:
        """What calls of this kind may still spend. Only the test may use the test's share."""
        cap, totals = self._budget.max_cost_usd or math.inf, totals or self._journal.totals
        test_cost = 2 * len(self._splits.test) * self._rollout_cost * MARGIN
        reserve = 0 if kind == "test" else min(cap * SHARE_FOR_TEST, test_cost)
        return cap - totals.picodollars / PICO - reserve

    def time_limit(self, kind: Kind) -> AbstractAsyncContextManager[None]:
        """Cancels a call that outlasts `max_seconds`. Each call of the test may take that long."""
        cap = self._budget.max_seconds
        return self._time_limit(kind, cap) if cap and cap < math.inf else nullcontext()

    def time_rollouts(self, before: Spend, is_validation: bool, concurrency: int) -> None:
        """Update the seconds per rollout from a batch, if enough of it was run and not replayed.

        A validation replaces the estimate. Any other large batch can only raise it.
        """
        now = self.spend()
        paid, seconds = now.metric_calls - before.metric_calls, now.seconds - before.seconds
        if is_validation and paid >= len(self._splits.validation) / 2:
            self._journal.put(**{_PER_ROLLOUT: seconds / paid})
        elif not is_validation and self.caps_seconds and paid >= max(2 * concurrency, 8):
            self._journal.put(**{_PER_ROLLOUT: max(self._latency(), seconds / paid)})

    def time_reflections(self, started: float, paid_before: int) -> None:
        """Store how long a batch of reflections took, unless it was replayed."""
        if count := self._journal.totals.calls["reflection"] - paid_before:
            seconds = self.seconds - started
            self._journal.put(**{_PER_BATCH: seconds, _PER_REFLECTION: seconds / count})

    def on_resume(self, has_new_settings: bool, proposal_rollouts: int) -> None:
        """Drop the stored estimates if the settings changed, or if time ran out before.

        Latencies that leave no time for one proposal are dropped too. They may come from a single
        stall, and would end every resume before its first call.
        """
        ran_out = (
            self.caps_seconds and self._journal.facts["result"]["stop_reason"] == "max_seconds"
        )
        if has_new_settings or ran_out:
            self._journal.clear_estimates()
            needed = self._latency(_PER_BATCH) + proposal_rollouts * self._latency()
            if needed * MARGIN >= self.seconds_left:
                self._journal.put(**{_PER_BATCH: 0, _PER_REFLECTION: 0, _PER_ROLLOUT: 0})

    def rollouts_left(self, pending: int, lost: int) -> Allowance:
        """How many more rollouts can be paid for, and the name of the cap that limits them."""

        def by_cap(totals: Totals) -> dict[str, int]:
            left = {}
            if (cap := self._budget.max_metric_calls) is not None:
                left["max_metric_calls"] = cap - totals.calls["rollout"] - pending - lost
            if self.caps_dollars:
                dollars = self.dollars_left("rollout", totals)
                left["max_cost_usd"] = _how_many(dollars, self._rollout_cost) - pending
            if self.caps_seconds:
                left["max_seconds"] = _how_many(self.seconds_left, self._latency()) - pending
            return left

        return self._tightest("", by_cap)

    def reflections_left(self, rollouts_each: int) -> Allowance:
        """How many reflections, each with this many rollouts, leave enough for one validation."""

        def by_cap(totals: Totals) -> dict[str, int]:
            left, rows, cost = {}, len(self._splits.validation), self._rollout_cost
            if self.caps_dollars:
                dollars = self.dollars_left("reflection", totals) - rows * cost * MARGIN
                each = totals.mean_dollars("reflection") + rollouts_each * cost
                left["max_cost_usd"] = _how_many(dollars, each)
            if self.caps_seconds:
                seconds = self.seconds_left - rows * self._latency() * MARGIN
                each = self._latency(_PER_REFLECTION) + rollouts_each * self._latency()
                # A smaller batch may take as long as the last one did, as its calls run at once.
                fits = seconds > self._latency(_PER_BATCH) * MARGIN
                left["max_seconds"] = _how_many(seconds, each) if fits else 0
            return left

        if not self.needs_estimates:
            return _UNLIMITED, "max_metric_calls"
        subject = f" to reflect with {rollouts_each}" if rollouts_each else " to reflect"
        return self._tightest(subject, by_cap)

    def _tightest(self, subject: str, by_cap: Callable[[Totals], dict[str, int]]) -> Allowance:
        """The smallest count of any cap. It is stored, so a replay decides as the first run did."""
        position = f"{len(self._requested)} {self._checksum:x}{subject}"
        if (stored := self._journal.estimate(position)) is None:
            counts = by_cap(self.used if self.replaying else self._journal.totals)
            cap = min(counts, key=counts.__getitem__)
            self._journal.put_estimate(position, stored := (max(0, counts[cap]), cap))
        return stored[0], stored[1]

    def _latency(self, name: str = _PER_ROLLOUT) -> float:
        return float(self._journal.facts.get(name, 0))

    @asynccontextmanager
    async def _time_limit(self, kind: Kind, cap: float) -> AsyncIterator[None]:
        limit = asyncio.timeout((cap if kind == "test" else self.seconds_left) + _GRACE_SECONDS)
        try:
            async with limit:
                yield
        except Exception:
            if not limit.expired():
                raise
            self._test_timed_out |= kind == "test"
            raise SearchStopped("max_seconds") from None


def _how_many(amount: float, each: float) -> int:
    if amount <= 0:
        return 0
    return int(min(_UNLIMITED, amount / (each * MARGIN))) if each else _UNLIMITED
