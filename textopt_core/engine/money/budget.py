"""Holds a run to its three caps."""

from __future__ import annotations

import asyncio
import math
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias, TypeVar

from textopt_core.engine.storage.charges import PICO, Charge, Kind, Totals
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.task.splits import Splits
from textopt_core.errors import SearchStopped
from textopt_core.protocols.events import Budget, Spend

# Later candidates are longer than those measured so far, so they are slower and dearer.
MARGIN = 1.25
_UNLIMITED = 10**12
SHARE_FOR_TEST = 1 / 3
# A call that is about to finish at the deadline has been paid for.
_GRACE_SECONDS = 1.0

T = TypeVar("T")
Allowance: TypeAlias = tuple[int, str]


class BudgetTracker:
    """Keeps two books.

    The journal's totals are all that was ever paid, and the caps apply to them. `used` is what this
    search has asked for, replayed or not. While it only replays, the search is shown `used`, so
    that it retraces its steps however little of the budget is really left.
    """

    def __init__(self, budget: Budget, journal: Journal, splits: Splits) -> None:
        self.used = Totals()
        self.replaying = True
        self._budget, self._journal, self._splits = budget, journal, splits
        self._started = time.monotonic()
        self._counted: set[str] = set()
        self._charged: set[str] = set()
        self._recent_cost = 0.0
        self._has_hung = False
        self._path = 0  # a checksum of the calls asked for, which differs once a resume branches

    @property
    def caps_dollars(self) -> bool:
        return bool(self._budget.max_cost_usd)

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

    def count(self, kind: Kind, key: str) -> None:
        """Enter a call as the search asks for it. Asking again is free."""
        if key not in self._counted:
            self._counted.add(key)
            self.used.calls[kind] += 1
            self._path = zlib.crc32(key.encode(), self._path)

    def use(self, kind: Kind, key: str, charge: Charge) -> None:
        """Enter what a counted call cost, once."""
        if key not in self._charged:
            self._charged.add(key)
            self.used.pay(kind, charge)
            if kind == "rollout":
                # Quick to rise and slow to fall: what is left to pay for is the longest prompts.
                step = charge.picodollars / PICO - self._recent_cost
                self._recent_cost += step * (0.02 if step < 0 else 0.2 if self._recent_cost else 1)

    def reserve(self, kind: Kind, fresh: int, uncommitted: int) -> None:
        """Refuse a whole batch unless the cap on calls can carry all of it."""
        cap = self._budget.max_metric_calls
        paid = self._journal.totals.calls["rollout"] + uncommitted
        if kind == "rollout" and cap is not None and paid + fresh > cap:
            raise SearchStopped("max_metric_calls")
        self.replaying = False

    def admit(self, kind: Kind, in_flight: int | None = None) -> None:
        """Refuse one more attempt if the dollars or the seconds have run out.

        Given the calls `in_flight`, also refuse one that would leave too little for a validation.
        """
        is_reserved = in_flight is not None and kind != "test" and self._splits.validation
        rollouts = len(self._splits.validation) + (in_flight or 0) if is_reserved else 0
        dollars, totals = rollouts * self._recent_cost, self._journal.totals
        if self._budget.max_cost_usd and self._dollars_left(totals, kind) <= dollars:
            raise SearchStopped("max_cost_usd")
        if self._budget.max_seconds and kind != "test":
            pace = self._journal.facts.get("seconds_a_rollout", 0)
            if self.seconds_left <= rollouts * pace:
                raise SearchStopped("max_seconds")
        if self._has_hung:
            raise SearchStopped("max_seconds")

    def dollars_left(self, kind: Kind) -> float:
        return self._dollars_left(self._journal.totals, kind)

    async def in_time(self, kind: Kind, call: Awaitable[T]) -> T:
        """Cancel a call that outlasts `max_seconds`. A call of the test has that long to itself."""
        if not (cap := self._budget.max_seconds) or cap == math.inf:
            return await call
        limit = asyncio.timeout((cap if kind == "test" else self.seconds_left) + _GRACE_SECONDS)
        try:
            async with limit:
                return await call
        except Exception:
            if not limit.expired():
                raise
        self._has_hung |= kind == "test"
        raise SearchStopped("max_seconds")

    def note_validation(self, before: Spend, rows: int) -> None:
        """Learn the pace from a sweep, if most of it was really run."""
        now = self.spend()
        if (fresh := now.metric_calls - before.metric_calls) >= rows / 2:
            self._journal.put(seconds_a_rollout=(now.seconds - before.seconds) / fresh)

    def note_slowdown(self, before: Spend, least: int) -> None:
        """Longer prompts run slower than the last sweep did, which any large batch can show."""
        now, pace = self.spend(), self._journal.facts.get("seconds_a_rollout", 0)
        if (fresh := now.metric_calls - before.metric_calls) >= max(least, 8):
            self._journal.put(seconds_a_rollout=max(pace, (now.seconds - before.seconds) / fresh))

    def note_reflections(self, started: float, paid_before: int) -> None:
        """Learn how long a batch of reflections takes, if it was really run."""
        if count := self._journal.totals.calls["reflection"] - paid_before:
            seconds = self.seconds - started
            self._journal.put(seconds_to_reflect=seconds, seconds_a_reflection=seconds / count)

    def reset_latency_estimate(self, rollouts: int) -> None:
        """If the stored pace leaves no time for one proposal, measure it again.

        It may come from a single stall, and would otherwise end every resume before its first call.
        """
        facts = self._journal.facts
        needed = facts.get("seconds_to_reflect", 0) + rollouts * facts.get("seconds_a_rollout", 0)
        if needed * MARGIN >= self.seconds_left:
            self._journal.put(seconds_to_reflect=0, seconds_a_reflection=0, seconds_a_rollout=0)

    def reading(self, pending: int, lost: int) -> Allowance:
        """The rollouts that can still be paid for, and the cap that says so."""
        return self._journaled("", lambda totals: self._rollouts_left(totals, pending, lost))

    def reflections_left(self, sweep: int, each: int) -> Allowance:
        """How many can be made at once, with `each` rollouts apiece, and leave enough for `sweep`.

        A search cannot tell this from `reading`, which shows only the tightest cap.
        """
        if not (self._budget.max_cost_usd or self._budget.max_seconds):
            return _UNLIMITED, "max_metric_calls"
        left = partial(self._reflections_left, sweep=sweep, each=each)
        return self._journaled(f" to reflect with {each}" if each else " to reflect", left)

    def _journaled(self, subject: str, left: Callable[[Totals], dict[str, int]]) -> Allowance:
        """The least that any cap leaves. It is stored, so a replay decides as the first run did."""
        position = f"{len(self._counted)} {self._path:x}{subject}"
        if (stored := self._journal.reading(position)) is not None:
            return stored[0], stored[1]
        counts = left(self.used if self.replaying else self._journal.totals)
        binding = min(counts, key=counts.__getitem__)
        reading = max(0, counts[binding]), binding
        self._journal.put_reading(position, reading)
        return reading

    def _rollouts_left(self, totals: Totals, pending: int, lost: int) -> dict[str, int]:
        left = {}
        if (cap := self._budget.max_metric_calls) is not None:
            left["max_metric_calls"] = cap - totals.calls["rollout"] - pending - lost
        if self._budget.max_cost_usd:
            dollars = self._dollars_left(totals, "rollout")
            left["max_cost_usd"] = _how_many(dollars, self._recent_cost) - pending
        if self._budget.max_seconds:
            pace = self._journal.facts.get("seconds_a_rollout", 0)
            left["max_seconds"] = _how_many(self.seconds_left, pace) - pending
        return left

    def _reflections_left(self, totals: Totals, sweep: int, each: int) -> dict[str, int]:
        left, facts = {}, self._journal.facts
        if self._budget.max_cost_usd:
            dollars = self._dollars_left(totals, "reflection") - sweep * self._recent_cost * MARGIN
            price = totals.charges["reflection"].picodollars / max(1, totals.calls["reflection"])
            left["max_cost_usd"] = _how_many(dollars, price / PICO + each * self._recent_cost)
        if self._budget.max_seconds:
            pace = facts.get("seconds_a_rollout", 0)
            seconds = self.seconds_left - sweep * pace * MARGIN
            count = _how_many(seconds, facts.get("seconds_a_reflection", 0) + each * pace)
            # Fewer at once may take as long as the last batch did, and more may have to queue.
            fits = seconds > facts.get("seconds_to_reflect", 0) * MARGIN
            left["max_seconds"] = count if fits else 0
        return left

    def _dollars_left(self, totals: Totals, kind: Kind) -> float:
        cap = self._budget.max_cost_usd or math.inf
        for_test = min(
            cap * SHARE_FOR_TEST, 2 * len(self._splits.test) * self._recent_cost * MARGIN
        )
        return cap - totals.picodollars / PICO - (0 if kind == "test" else for_test)


def _how_many(amount: float, each: float) -> int:
    if amount <= 0:
        return 0
    return int(min(_UNLIMITED, amount / (each * MARGIN))) if each else _UNLIMITED
