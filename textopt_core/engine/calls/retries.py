"""Attempts a call within the limits, and retries it with exponential backoff and jitter."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable

from textopt_core.engine.calls.call import Call, Halt
from textopt_core.engine.calls.scheduling import ConcurrencyLimit, RateLimiter
from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.money.pricing import Meter, Pricing
from textopt_core.engine.money.reservations import Reservations
from textopt_core.engine.providers.connections import CONNECTION_POOLS, ConnectionPools
from textopt_core.engine.providers.failures import Fault, diagnose
from textopt_core.engine.providers.traffic import observe_http_clients
from textopt_core.engine.storage.charges import FREE, Charge, Kind
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.storage.redaction import Redactor
from textopt_core.engine.task.options import Task
from textopt_core.errors import RunError, SearchStopped
from textopt_core.protocols.usage import METER
from textopt_core.utils.json_values import Json

MAX_ATTEMPTS = 5
FIRST_BACK_OFF = 0.25
# As multiples of the first: a wait is 30 seconds at most, and a rate limit is waited on for 65.
_LONGEST_BACK_OFF = 120
_RATE_LIMIT_WINDOW = 260
_LONGEST_RETRY_AFTER = 300


class Retrier:
    """The one place where calls to the system and to the reflection model are retried.

    Args:
        has_losses: Whether a call of some kind has run out of attempts since the last success.
    """

    def __init__(
        self,
        task: Task,
        journal: Journal,
        budget: BudgetTracker,
        halt: Halt,
        redactor: Redactor,
        has_losses: Callable[[Kind], bool],
    ) -> None:
        self._journal, self._budget, self._halt = journal, budget, halt
        self._redactor, self._has_losses = redactor, has_losses
        self._reservations = Reservations(budget, journal, budget.caps_dollars)
        self._rate = RateLimiter(task.requests_per_minute, task.tokens_per_minute)
        self.limit = ConcurrencyLimit(task.concurrency, self._rate)
        self.pricing, self.pools = Pricing(task.prices), ConnectionPools()
        self._late: deque[Meter] = deque()
        observe_http_clients()

    async def run(self, call: Call) -> tuple[Json, Charge, Exception | None]:
        """The last attempt. The caller stores it before it awaits, so no dollars go uncounted."""
        while True:
            call.ticket = await self.limit.take()
            try:
                async with self._reservations.hold(call):
                    body, charge, error = await self._attempt(call)
            finally:
                self.limit.give_back()
            if error is None:
                self.limit.grow()
                return body, charge, None
            fault = diagnose(error).fault
            if fault is Fault.SYSTEM or (fault is Fault.TRANSIENT and self._gives_up(call, error)):
                return body, charge, error
            self.store(call, charge)
            if fault is Fault.FATAL:
                raise self.fatal(call.kind, error)
            await self._back_off(call, error)

    async def retry_metric(self, call: Call, error: Exception) -> None:
        """Wait until a call's metric may be tried again, or raise if it may not."""
        if self._gives_up(call, error):
            call.lost_its_metric = True
            raise error
        await self._back_off(call, error)
        self._begin_attempt(call)
        self._journal.commit(call.kind, None, None, FREE)

    def store(self, call: Call, charge: Charge, body: str | None = None) -> int:
        """Journal an attempt's charge, with its result if it has one. Returns the record's id."""
        call.meter.record = self._journal.commit(call.kind, body and call.key, body, charge)
        return call.meter.record

    def charge_late_calls(self) -> None:
        """Journal the model calls that ended after the attempt that made them."""
        while self._late:
            meter = self._late.popleft()
            self._journal.add_charge(meter.record, meter.read(self.pricing))

    def fatal(self, kind: Kind, error: BaseException, what: str = "was refused") -> RunError:
        """The error that ends the run."""
        who = "The reflection model" if kind == "reflection" else "The system or its metric"
        return RunError(f"{who} {what}: {self._redactor.error(error)}", error)

    async def _attempt(self, call: Call) -> tuple[Json, Charge, Exception | None]:
        booked = 0.0
        if self._rate.limited:
            while (wait := self._rate.wait()) > 0:
                await self._sleep(call.kind, min(wait, 1.0))
            booked = self._rate.book()
        self._begin_attempt(call)
        meter = call.meter = Meter(self._late)
        body, failure, call.error = None, None, None
        metering, pooling = METER.set(meter), CONNECTION_POOLS.set(self.pools)
        try:
            body = await self._budget.in_time(call.kind, call.perform())
        except BaseException as error:
            if not isinstance(error, Exception) or isinstance(error, SearchStopped | RunError):
                self.store(call, meter.read(self.pricing))
                raise
            failure = error
        finally:
            METER.reset(metering)
            CONNECTION_POOLS.reset(pooling)
        charge = meter.read(self.pricing)
        self._reservations.note_cost(call, charge, has_failed=failure is not None)
        if self._rate.limited:
            self._rate.settle(booked, charge)
        return body, charge, failure

    def _gives_up(self, call: Call, error: Exception) -> bool:
        """A rate limit gets a minute of attempts, unless it has just outlasted another call's."""
        may_lift = call.waited < _RATE_LIMIT_WINDOW * FIRST_BACK_OFF and not self._has_losses(
            call.kind
        )
        return call.attempts >= MAX_ATTEMPTS and not (may_lift and diagnose(error).is_rate_limit)

    def _begin_attempt(self, call: Call) -> None:
        self._halt.check()
        self.charge_late_calls()
        self._budget.admit(call.kind, None if call.validates else self.limit.taken)
        self._journal.attempts.add()
        call.attempts += 1

    async def _back_off(self, call: Call, error: Exception) -> None:
        self.limit.shrink(call.ticket)
        asked = diagnose(error).retry_after
        if asked is not None and asked > _LONGEST_RETRY_AFTER:
            raise self.fatal(call.kind, error)
        growth = min(3 ** (call.attempts - 1), _LONGEST_BACK_OFF)
        own = FIRST_BACK_OFF * growth * random.SystemRandom().uniform(0.5, 1)
        share = 0.1 if asked is not None and call.attempts < MAX_ATTEMPTS else 1
        seconds = max(asked or 0, 0) + share * own
        call.waited += seconds
        await self._sleep(call.kind, seconds)

    async def _sleep(self, kind: Kind, seconds: float) -> None:
        self._budget.admit(kind)
        await self._halt.sleep(
            seconds if kind == "test" else min(seconds, self._budget.seconds_left)
        )
