"""Attempts a call within the limits, and retries it with exponential backoff and jitter."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable

from textopt_core.engine.calls.call import Call, RunContext
from textopt_core.engine.calls.scheduling import ConcurrencyLimit, RateLimiter
from textopt_core.engine.money.pricing import Meter, Pricing
from textopt_core.engine.money.reservations import Reservations
from textopt_core.engine.providers.connections import CONNECTION_POOLS, ConnectionPools
from textopt_core.engine.providers.failures import Fault, diagnose, error_type
from textopt_core.engine.providers.tracing import import_langsmith_if_tracing
from textopt_core.engine.providers.traffic import observe_http_clients
from textopt_core.engine.reporting.log import logger
from textopt_core.engine.storage.charges import FREE, Charge, Kind
from textopt_core.errors import RunError, SearchStopped
from textopt_core.protocols.usage import METER
from textopt_core.utils.json_values import Json

MAX_ATTEMPTS = 5
FIRST_BACK_OFF = 0.25
# In multiples of the first wait: one wait is 30 seconds at most, and a rate limit is tried for 65.
_MAX_BACK_OFF = 120
_RATE_LIMIT_WINDOW = 260
_MAX_RETRY_AFTER_SECONDS = 300


class Retrier:
    """The one place where calls to the system and to the reflection model are retried.

    Args:
        has_losses: Whether a call of some kind has run out of attempts since the last success.
    """

    def __init__(self, context: RunContext, has_losses: Callable[[Kind], bool]) -> None:
        task, self._journal, self._budget = context.plan.task, context.journal, context.budget
        self._halt, self._redactor, self._has_losses = context.halt, context.redactor, has_losses
        self._reservations = Reservations(self._budget, self._journal)
        self._rate = RateLimiter(task.requests_per_minute, task.tokens_per_minute)
        self.limit = ConcurrencyLimit(task.concurrency, self._rate)
        self.pricing, self.pools = Pricing(task.prices), ConnectionPools()
        self._late: deque[Meter] = deque()
        observe_http_clients()
        import_langsmith_if_tracing()

    async def run(self, call: Call) -> tuple[Json, Charge, Exception | None]:
        """The result, charge and error of the last attempt. The earlier ones are stored here.

        The caller must store the last one before it awaits anything, or its cost goes uncounted.
        """
        while True:
            call.sequence = await self.limit.acquire()
            try:
                async with self._reservations.hold(call):
                    body, charge, error = await self._attempt(call)
            finally:
                self.limit.release()
            if error is None:
                self.limit.increase()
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
            call.metric_gave_up = True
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
        while (wait := self._rate.seconds_to_wait()) > 0:
            await self._sleep(call.kind, min(wait, 1.0))
        reserved_seconds = self._rate.reserve()
        self._begin_attempt(call)
        meter = call.meter = Meter(self._late)
        body, failure, call.error = None, None, None
        metering, pooling = METER.set(meter), CONNECTION_POOLS.set(self.pools)
        try:
            async with self._budget.time_limit(call.kind):
                body = await call.perform()
        except BaseException as error:
            if not isinstance(error, Exception) or isinstance(error, SearchStopped | RunError):
                self.store(call, meter.read(self.pricing))
                raise
            failure = error
        finally:
            METER.reset(metering)
            CONNECTION_POOLS.reset(pooling)
        charge = meter.read(self.pricing)
        self._reservations.record_cost(call, charge, has_failed=failure is not None)
        self._rate.correct(reserved_seconds, charge)
        return body, charge, failure

    def _begin_attempt(self, call: Call) -> None:
        self._halt.check()
        self.charge_late_calls()
        self._budget.check_attempt(
            call.kind, None if call.may_use_reserve else self.limit.in_flight
        )
        self._journal.attempts.add()
        call.attempts += 1

    def _gives_up(self, call: Call, error: Exception) -> bool:
        """A rate limit is retried for a minute, unless another call has just given up."""
        in_window = call.waited < _RATE_LIMIT_WINDOW * FIRST_BACK_OFF
        may_lift = in_window and diagnose(error).is_rate_limit and not self._has_losses(call.kind)
        if call.attempts < MAX_ATTEMPTS or may_lift:
            return False
        if not call.metric_gave_up:  # which has been logged already
            logger.warning(
                "A %s call gave up after %d attempts: %s.",
                call.kind,
                call.attempts,
                error_type(error),
            )
        return True

    async def _back_off(self, call: Call, error: Exception) -> None:
        self.limit.decrease(call.sequence)
        retry_after = diagnose(error).retry_after
        if retry_after is not None and retry_after > _MAX_RETRY_AFTER_SECONDS:
            raise self.fatal(call.kind, error)
        growth = min(3 ** (call.attempts - 1), _MAX_BACK_OFF)
        back_off = FIRST_BACK_OFF * growth * random.SystemRandom().uniform(0.5, 1)
        # The provider's own figure is trusted at first, and gets only a little jitter on top.
        share = 0.1 if retry_after is not None and call.attempts < MAX_ATTEMPTS else 1
        seconds = max(retry_after or 0, 0) + share * back_off
        logger.debug(
            "Retrying a %s call in %.2f s after %s.", call.kind, seconds, error_type(error)
        )
        call.waited += seconds
        await self._sleep(call.kind, seconds)

    async def _sleep(self, kind: Kind, seconds: float) -> None:
        self._budget.check_attempt(kind)
        await self._halt.sleep(
            seconds if kind == "test" else min(seconds, self._budget.seconds_left)
        )
