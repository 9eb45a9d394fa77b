"""Makes paid calls: once each, within the limits, retried in this one place, and journaled."""

from __future__ import annotations

import asyncio
import copy
import json
import random
from collections import Counter, deque
from collections.abc import Sequence
from functools import cache
from itertools import cycle, islice
from typing import NamedTuple

from textopt_core.engine.calls.call import Call, Halt
from textopt_core.engine.calls.controls import CONTROLS, Controls, is_suspect
from textopt_core.engine.calls.scheduling import ConcurrencyLimit, OrderedWaits, RateLimiter
from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.money.pricing import Meter, Pricing
from textopt_core.engine.money.reservations import CALLS_TO_SEEM_FREE, Reservations
from textopt_core.engine.providers.connections import CONNECTION_POOLS, ConnectionPools
from textopt_core.engine.providers.failures import Fault, diagnose
from textopt_core.engine.providers.traffic import observe_http_clients
from textopt_core.engine.storage.charges import FREE, Charge, Kind
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.storage.redaction import Redactor, occurs_in
from textopt_core.engine.task.plan import Plan
from textopt_core.errors import RunError, SearchStopped
from textopt_core.protocols.usage import METER, models_of
from textopt_core.utils.json_values import Json

MAX_ATTEMPTS = 5
FIRST_BACK_OFF = 0.25
# As multiples of the first: a wait is 30 seconds at most, and a rate limit is waited on for 65.
_LONGEST_BACK_OFF = 120
_RATE_LIMIT_WINDOW = 260
_LONGEST_RETRY_AFTER = 300
# A system need not call its model on every row.
_MOST_ROLLOUTS_UNCHARGED = 32
_encode = json.JSONEncoder(separators=(",", ":")).encode

LOST = {"status": "lost"}
_REFUSED = {"status": "lost", "refused": True}


class _Loss(NamedTuple):
    record: int
    body: Json
    charge: Charge


class Dispatcher:
    """Runs any number of batches at once, but hands back their results in the order asked for.

    So no decision can depend on the order in which calls finish.
    """

    def __init__(
        self, plan: Plan, journal: Journal, accounts: BudgetTracker, halt: Halt, redactor: Redactor
    ) -> None:
        self.journal, self.accounts, self.redactor = journal, accounts, redactor
        task, splits = plan.task, plan.splits
        self._task, self._halt = task, halt
        rows = [row.datum for each in splits.by_name().values() for row in each]
        self._is_in_rows = cache(lambda secret: occurs_in(secret, rows))
        self._reservations = Reservations(accounts, journal, bool(task.max_cost_usd))
        self._controls, self._pools = Controls(), ConnectionPools()
        self._pricing = Pricing(task.prices)
        self._pace = RateLimiter(task.requests_per_minute, task.tokens_per_minute)
        self._slots = ConcurrencyLimit(task.concurrency, self._pace)
        self._turns = OrderedWaits()
        self._queue: deque[Call] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._pending: dict[str, asyncio.Future[Json]] = {}
        self._pending_calls: Counter[Kind] = Counter()
        # The records of calls lost since the last success of their kind. They stay mere attempts
        # until the provider is seen to be up, so that an outage leaves no holes in a resumed run.
        self._lost: dict[Kind, dict[str, _Loss]] = {"rollout": {}, "test": {}, "reflection": {}}
        self._late: deque[Meter] = deque()
        self._last_error: dict[Kind, BaseException] = {}
        self._uncharged: Counter[Kind] = Counter()
        self._patience: Counter[Kind] = Counter()
        observe_http_clients()

    def remaining(self) -> tuple[int, str]:
        self._check_halt()
        return self.accounts.reading(self._pending_calls["rollout"], len(self._lost["rollout"]))

    def start(self, calls: Sequence[Call]) -> None:
        """Count the calls, and begin those that have no result yet. All are of one kind."""
        self._check_halt()
        known = self._pending, self.journal
        fresh = {
            call.key: call
            for call in calls
            if all(call.key not in each for each in (*known, self._lost[call.kind]))
        }
        if fresh:
            kind, concurrency = calls[0].kind, self._task.concurrency
            unpaid = self._pending_calls["rollout"] + len(self._lost["rollout"])
            self.accounts.reserve(kind, len(fresh), unpaid)
            self._pending_calls[kind] += len(fresh)
            # A few rows that are always lost need no check; half a batch, or two waves, does.
            self._patience[kind] = max(
                3 if kind == "reflection" else 5,
                min(2 * concurrency, self._pending_calls[kind] // 2),
            )
            loop = asyncio.get_running_loop()
            self._pending |= {key: loop.create_future() for key in fresh}
            self._queue += fresh.values()
            for _ in range(min(len(fresh), concurrency - len(self._workers))):
                self._workers.add(asyncio.create_task(self._work()))
        for call in calls:
            self.accounts.count(call.kind, call.key)
            if not self._controls.of(call.kind) and (found := self.journal.find(call.key)):
                self._controls.offer(call, found[0])

    async def run(self, calls: Sequence[Call]) -> list[Json]:
        """The result of each call, from the journal where it has one. All are of one kind."""
        self.start(calls)
        pending = {call.key: self._pending[call.key] for call in calls if call.key in self._pending}
        async with self._turns.take():
            # A caller that is cancelled leaves the calls to finish, since they are being paid for.
            for future in reversed(pending.values()):
                if not future.done():
                    await asyncio.shield(future)
            if self._controls.is_due_after(calls):
                await self._check_failures(calls[0].kind)
        self._check_halt()
        return [self._result(call, pending.get(call.key)) for call in calls]

    async def drain(self) -> None:
        """Drop the calls that have not begun, and wait for the rest, unless this is cancelled."""
        self._turns.cancel_others()
        while self._queue:
            self._resolve(self._queue.popleft(), SearchStopped("finished"))
        is_cancelled = (task := asyncio.current_task()) and task.cancelling()
        for worker in self._workers if is_cancelled else ():
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        await self._pools.aclose()

    def require_success(self, kind: Kind) -> None:
        """End the run if calls of this kind were lost and none has ever got through."""
        if self._lost[kind] and not self.journal.totals.calls[kind]:
            raise self._outage(kind)

    def close(self, *, keep_losses: bool) -> None:
        """Keep the last losses as such, or leave them as attempts that a resume makes again."""
        self._charge_late_calls()
        if cause := self._halt.cause:  # the failures just before it may be part of an outage
            is_stop = isinstance(cause, SearchStopped)
            if keys := self._controls.take_failures(only_if_refused=is_stop):
                self.journal.void(keys)
        for kind, lost in self._lost.items():
            if keep_losses:
                self._keep_losses(kind)
            lost.clear()

    async def retry_metric(self, call: Call, error: Exception) -> None:
        """Wait until a call's metric may be tried again, or raise if it may not."""
        if self._gives_up(call, error):
            call.lost_its_metric = True
            raise error
        await self._back_off(call, error)
        self._begin_attempt(call)
        self.journal.commit(call.kind, None, None, FREE)

    def _check_halt(self) -> None:
        """A replay is free, and stopping within it would give less than the folder holds."""
        if not self.accounts.replaying:
            self._halt.check()

    def _result(self, call: Call, future: asyncio.Future[Json] | None) -> Json:
        if future is not None:
            if isinstance(body := future.result(), SearchStopped):
                raise body
            return body
        loss = self._lost[call.kind].get(call.key)
        if not (found := (loss.body, loss.charge) if loss else self.journal.find(call.key)):
            raise AssertionError("a call that was started is pending, lost or stored")
        self.accounts.use(call.kind, call.key, found[1])
        return found[0]

    async def _work(self) -> None:
        task = asyncio.current_task()
        try:
            while self._queue:
                call, result = self._queue.popleft(), None
                try:
                    result = None if self._halt.cause else await self._serve(call)
                except SearchStopped as stop:
                    result = stop
                except KeyboardInterrupt:
                    self._halt.interrupt()
                except asyncio.CancelledError as error:
                    if task and task.cancelling():
                        raise
                    self._halt.set(RunError("A call cancelled itself.", error))
                except BaseException as error:  # other workers finish the calls they have paid for
                    self._halt.set(error)
                finally:
                    self._resolve(call, result)
        finally:
            self._workers.discard(task)

    def _resolve(self, call: Call, result: Json) -> None:
        self._pending_calls[call.kind] -= 1
        self._pending.pop(call.key).set_result(result)

    async def _serve(self, call: Call) -> Json:
        body, charge, error = await self._attempt_with_retries(call)
        if error and self._is_own_failure(call, error):
            body = call.failure(error)
        if body or not error:
            body = self._commit(call, body, charge)
        else:
            is_refusal = call.may_be_too_long and diagnose(error).fault is Fault.SYSTEM
            body = self._lose(call, charge, error, is_refusal)
        if call.error and diagnose(call.error).is_denial:
            # If the key is at fault, this keeps a second wave from starting.
            await self._slots.wait_until(
                lambda: self._controls.of(call.kind) or not self._slots.taken
            )
        patience = self._patience[call.kind]
        lost = sum(loss.body is LOST for loss in self._lost[call.kind].values())
        one_wave = min(patience, max(3, self._task.concurrency))
        if lost >= patience or self._controls.is_due(call, one_wave):
            await self._check_failures(call.kind)
        return body

    def _is_own_failure(self, call: Call, error: Exception) -> bool:
        """A lasting error of the system's own code or tools counts, if a control can check it."""
        found = diagnose(error)
        is_local = found.is_local and not call.lost_its_metric
        return found.fault is Fault.SYSTEM or (is_local and bool(self._controls.of(call.kind)))

    async def _check_failures(self, kind: Kind) -> None:
        """Make a call that worked before. If it fails now, the latest failures are an outage."""
        try:
            async with self._controls.lock:
                self._halt.check()
                if self._lost[kind] or self._controls.has_failures(kind):  # no success since
                    await self._require_a_working_control(kind)
        except SearchStopped:
            pass  # the results at hand have been paid for
        except RunError as error:
            self._halt.set(error)

    async def _require_a_working_control(self, kind: Kind) -> None:
        controls = self._controls
        error = controls.last_error(kind) or self._last_error[kind]
        for control in map(copy.copy, islice(cycle(controls.of(kind)), CONTROLS)):
            control.attempts, control.waited, control.validates = 0, 0, True
            _, charge, raised = await self._attempt_with_retries(control)
            self._store(control, charge)
            if not (failure := raised or control.error) or not is_suspect(control, failure):
                controls.confirm(control)
                return self._keep_losses(kind)
            if diagnose(error := failure).fault is Fault.TRANSIENT:
                break  # it has had its retries
        what = "was refused" if diagnose(error).is_refusal else "keeps failing"
        raise self._fatal(kind, error, what)

    async def _attempt_with_retries(self, call: Call) -> tuple[Json, Charge, Exception | None]:
        """The last attempt. The caller stores it before it awaits, so no dollars go uncounted."""
        while True:
            call.ticket = await self._slots.take()
            try:
                async with self._reservations.hold(call):
                    body, charge, error = await self._attempt(call)
            finally:
                self._slots.give_back()
            if error is None:
                self._slots.grow()
                return body, charge, None
            fault = diagnose(error).fault
            if fault is Fault.SYSTEM or (fault is Fault.TRANSIENT and self._gives_up(call, error)):
                return body, charge, error
            self._store(call, charge)
            if fault is Fault.FATAL:
                raise self._fatal(call.kind, error)
            await self._back_off(call, error)

    async def _attempt(self, call: Call) -> tuple[Json, Charge, Exception | None]:
        booked = 0.0
        if self._pace.limited:
            while (wait := self._pace.wait()) > 0:
                await self._sleep(call.kind, min(wait, 1.0))
            booked = self._pace.book()
        self._begin_attempt(call)
        meter = call.meter = Meter(self._late)
        body, failure, call.error = None, None, None
        metering, pooling = METER.set(meter), CONNECTION_POOLS.set(self._pools)
        try:
            body = await self.accounts.in_time(call.kind, call.perform())
        except BaseException as error:
            if not isinstance(error, Exception) or isinstance(error, SearchStopped | RunError):
                self._store(call, meter.read(self._pricing))
                raise
            failure = error
        finally:
            METER.reset(metering)
            CONNECTION_POOLS.reset(pooling)
        charge = meter.read(self._pricing)
        self._reservations.note_cost(call, charge, has_failed=failure is not None)
        if self._pace.limited:
            self._pace.settle(booked, charge)
        return body, charge, failure

    def _gives_up(self, call: Call, error: Exception) -> bool:
        """A rate limit gets a minute of attempts, unless it has just outlasted another call's."""
        may_lift = call.waited < _RATE_LIMIT_WINDOW * FIRST_BACK_OFF and not self._lost[call.kind]
        return call.attempts >= MAX_ATTEMPTS and not (may_lift and diagnose(error).is_rate_limit)

    def _begin_attempt(self, call: Call) -> None:
        self._halt.check()
        self._charge_late_calls()
        self.accounts.admit(call.kind, None if call.validates else self._slots.taken)
        self.journal.attempts.add()
        call.attempts += 1

    async def _back_off(self, call: Call, error: Exception) -> None:
        self._slots.shrink(call.ticket)
        asked = diagnose(error).retry_after
        if asked is not None and asked > _LONGEST_RETRY_AFTER:
            raise self._fatal(call.kind, error)
        growth = min(3 ** (call.attempts - 1), _LONGEST_BACK_OFF)
        own = FIRST_BACK_OFF * growth * random.SystemRandom().uniform(0.5, 1)
        share = 0.1 if asked is not None and call.attempts < MAX_ATTEMPTS else 1
        seconds = max(asked or 0, 0) + share * own
        call.waited += seconds
        await self._sleep(call.kind, seconds)

    async def _sleep(self, kind: Kind, seconds: float) -> None:
        self.accounts.admit(kind)
        await self._halt.sleep(
            seconds if kind == "test" else min(seconds, self.accounts.seconds_left)
        )

    def _commit(self, call: Call, body: Json, charge: Charge) -> Json:
        def may_be_sent(secret: str) -> bool:
            """Only a secret that the system itself gave away is kept from the models."""
            is_proposed = call.kind == "reflection"
            return is_proposed or occurs_in(secret, call.inputs) or self._is_in_rows(secret)

        text = _encode(body)
        if (clean := self.redactor.clean(text, keep=may_be_sent)) != text:
            body = json.loads(clean)
        self._store(call, charge, masked := self.redactor.mask(clean))
        self.accounts.use(call.kind, call.key, charge)
        self._controls.note(call, body, self._slots.last_ticket)
        # The search is over once the test begins, so its last losses must replay as they were.
        for kind in self._lost if call.kind == "test" else [call.kind]:
            if kind != call.kind or not call.error:
                self._keep_losses(kind)
        call.committed(body if masked == clean else json.loads(masked))
        if self._task.max_cost_usd:
            self._require_a_price(call.kind, body)
        return body

    def _require_a_price(self, kind: Kind, body: Json) -> None:
        """End a run whose dollars turn out not to be counted."""
        if unpriced := self._pricing.unpriced:
            if unpriced.input_tokens or unpriced.output_tokens:
                raise RunError(Pricing.refusal(unpriced.model))
            raise RunError(Pricing.silence(unpriced.model))
        is_unanswered = body.get("status") == "failed" or body.get("text") == ""
        if self.journal.totals.charges[kind].model_calls or is_unanswered:
            return
        self._uncharged[kind] += 1
        if kind == "reflection":
            models, most = models_of(self._task.writer), 1
        else:
            models = self._task.adapter.models
            most = _MOST_ROLLOUTS_UNCHARGED if models else CALLS_TO_SEEM_FREE
        if models != () and self._uncharged[kind] >= most:
            raise RunError(Pricing.silence(models[0].name if models else "an undeclared model"))

    def _lose(self, call: Call, charge: Charge, error: Exception, is_refusal: bool) -> Json:
        lost, body = self._lost[call.kind], _REFUSED if is_refusal else LOST
        lost[call.key] = _Loss(self._store(call, charge), body, charge)
        self._last_error[call.kind] = error
        self.accounts.use(call.kind, call.key, charge)
        return body

    def _store(self, call: Call, charge: Charge, body: str | None = None) -> int:
        call.meter.record = self.journal.commit(call.kind, body and call.key, body, charge)
        return call.meter.record

    def _keep_losses(self, kind: Kind) -> None:
        while self._lost[kind]:
            key, loss = self._lost[kind].popitem()
            self.journal.give_result(loss.record, kind, key, _encode(loss.body))

    def _charge_late_calls(self) -> None:
        while self._late:
            meter = self._late.popleft()
            self.journal.add_charge(meter.record, meter.read(self._pricing))

    def _outage(self, kind: Kind) -> RunError:
        return self._fatal(kind, self._last_error[kind], "keeps failing")

    def _fatal(self, kind: Kind, error: BaseException, what: str = "was refused") -> RunError:
        who = "The reflection model" if kind == "reflection" else "The system or its metric"
        return RunError(f"{who} {what}: {self.redactor.error(error)}", error)
