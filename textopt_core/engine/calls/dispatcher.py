"""Queues paid calls, makes each only once, and journals the results."""

from __future__ import annotations

import asyncio
import copy
import json
from collections import Counter, deque
from collections.abc import Sequence
from functools import cache
from itertools import cycle, islice
from typing import NamedTuple

from textopt_core.engine.calls.call import Call, RunContext
from textopt_core.engine.calls.controls import CONTROL_CALLS, Controls, may_be_outage
from textopt_core.engine.calls.retries import Retrier
from textopt_core.engine.calls.scheduling import BatchOrder
from textopt_core.engine.money.enforcement import UsageCheck
from textopt_core.engine.providers.failures import Fault, diagnose, error_type
from textopt_core.engine.reporting.log import logger
from textopt_core.engine.storage.charges import Charge, Kind
from textopt_core.engine.storage.redaction import occurs_in
from textopt_core.errors import RunError, SearchStopped
from textopt_core.utils.json_values import Json

_encode = json.JSONEncoder(separators=(",", ":")).encode

_LOST = {"status": "lost"}
_REFUSED = {"status": "lost", "refused": True}


class _Loss(NamedTuple):
    record: int
    body: Json
    charge: Charge


class Dispatcher:
    """Runs any number of batches of calls at once, and returns them in the order requested.

    No decision of a search can therefore depend on the order in which calls finish. A call is
    "lost" if it ends without a result through no fault of its own, as in an outage.
    """

    def __init__(self, context: RunContext) -> None:
        self.context, self._journal, self._budget = context, context.journal, context.budget
        task, splits, self._halt = context.plan.task, context.plan.splits, context.halt
        self._concurrency = task.concurrency
        rows = [row.datum for each in splits.by_name().values() for row in each]
        self._is_in_rows = cache(lambda secret: occurs_in(secret, rows))
        self.retrier = Retrier(context, lambda kind: bool(self._lost[kind]))
        self._usage_check = UsageCheck(task, self.retrier.pricing)
        self._controls, self._order = Controls(), BatchOrder()
        self._queue: deque[Call] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._pending: dict[str, asyncio.Future[Json]] = {}
        self._pending_calls: Counter[Kind] = Counter()
        # The calls lost since the last success of their kind. They are journaled without a result
        # until a call succeeds, so that a resume after an outage makes them again.
        self._lost: dict[Kind, dict[str, _Loss]] = {"rollout": {}, "test": {}, "reflection": {}}
        self._last_error: dict[Kind, BaseException] = {}
        self._max_lost: Counter[Kind] = Counter()

    def rollouts_left(self) -> tuple[int, str]:
        """How many more rollouts the budget pays for, and the name of the cap that limits them."""
        self._check_halt()
        return self._budget.rollouts_left(
            self._pending_calls["rollout"], len(self._lost["rollout"])
        )

    def start(self, calls: Sequence[Call]) -> None:
        """Count the calls, and begin those that have no result yet. All are of one kind."""
        self._check_halt()
        fresh = {
            call.key: call
            for call in calls
            if not (
                call.key in self._journal
                or call.key in self._pending
                or call.key in self._lost[call.kind]
            )
        }
        if fresh:
            kind, concurrency = calls[0].kind, self._concurrency
            unpaid = self._pending_calls["rollout"] + len(self._lost["rollout"])
            self._budget.check_batch(kind, len(fresh), unpaid)
            self._pending_calls[kind] += len(fresh)
            # A few rows may always be lost. Half a batch, or twice the concurrency, is suspicious.
            self._max_lost[kind] = max(
                3 if kind == "reflection" else 5,
                min(2 * concurrency, self._pending_calls[kind] // 2),
            )
            loop = asyncio.get_running_loop()
            self._pending |= {key: loop.create_future() for key in fresh}
            self._queue += fresh.values()
            for _ in range(min(len(fresh), concurrency - len(self._workers))):
                self._workers.add(asyncio.create_task(self._work()))
        for call in calls:
            self._budget.count_request(call.kind, call.key)
            if not self._controls.worked[call.kind] and (found := self._journal.find(call.key)):
                self._controls.offer(call, found[0])

    async def run(self, calls: Sequence[Call]) -> list[Json]:
        """The result of each call, from the journal where it has one. All are of one kind."""
        self.start(calls)
        pending = {call.key: self._pending[call.key] for call in calls if call.key in self._pending}
        async with self._order.in_order():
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
        self._order.cancel_others()
        while self._queue:
            self._resolve(self._queue.popleft(), SearchStopped("finished"))
        is_cancelled = (task := asyncio.current_task()) and task.cancelling()
        for worker in self._workers if is_cancelled else ():
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        await self.retrier.pools.aclose()

    def require_success(self, kind: Kind) -> None:
        """End the run if calls of this kind were lost and none has ever got through."""
        if self._lost[kind] and not self._journal.totals.calls[kind]:
            raise self.retrier.fatal(kind, self._last_error[kind], "keeps failing")

    def close(self, *, keep_losses: bool) -> None:
        """With `keep_losses`, a resume replays the latest lost calls. Otherwise it retries them."""
        self.retrier.charge_late_calls()
        if cause := self._halt.cause:  # the failures just before a halt may be part of an outage
            is_stop = isinstance(cause, SearchStopped)
            if keys := self._controls.take_failures(only_if_refused=is_stop):
                self._journal.discard_results(keys)
        for kind, lost in self._lost.items():
            if keep_losses:
                self._keep_losses(kind)
            lost.clear()

    def _check_halt(self) -> None:
        """A replay is never halted: it is free, and half of one would lose the stored result."""
        if not self._budget.replaying:
            self._halt.check()

    def _result(self, call: Call, future: asyncio.Future[Json] | None) -> Json:
        if future is not None:
            if isinstance(body := future.result(), SearchStopped):
                raise body
            return body
        loss = self._lost[call.kind].get(call.key)
        if not (found := (loss.body, loss.charge) if loss else self._journal.find(call.key)):
            raise AssertionError("a call that was started is pending, lost or stored")
        self._budget.count_charge(call.kind, call.key, found[1])
        return found[0]

    async def _work(self) -> None:
        task = asyncio.current_task()
        try:
            while self._queue:
                call, result = self._queue.popleft(), None
                try:
                    result = None if self._halt.cause else await self._make_call(call)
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

    async def _make_call(self, call: Call) -> Json:
        body, charge, error = await self.retrier.run(call)
        if error and self._is_own_failure(call, error):
            body = call.failure(error)
        if body or not error:
            body = self._commit(call, body, charge)
        else:
            is_refusal = call.may_be_too_long and diagnose(error).fault is Fault.SYSTEM
            body = self._lose(call, charge, error, is_refusal)
        if call.error and diagnose(call.error).is_denial:
            # The API key may be at fault, so start nothing more until another call has succeeded.
            await self.retrier.limit.wait_until(
                lambda: self._controls.worked[call.kind] or not self.retrier.limit.in_flight
            )
        max_lost, losses = self._max_lost[call.kind], self._lost[call.kind].values()
        max_denied = min(max_lost, max(3, self._concurrency))
        has_lost_many = losses and sum(loss.body is _LOST for loss in losses) >= max_lost
        if has_lost_many or self._controls.is_due(call, max_denied):
            await self._check_failures(call.kind)
        return body

    def _is_own_failure(self, call: Call, error: Exception) -> bool:
        """A transient error in the system's own code counts too, if a control call can check it."""
        found = diagnose(error)
        is_local = found.is_local and not call.metric_gave_up
        return found.fault is Fault.SYSTEM or (is_local and bool(self._controls.worked[call.kind]))

    async def _check_failures(self, kind: Kind) -> None:
        """Make a control call. If that fails too, the latest failures are an outage."""
        try:
            async with self._controls.lock:
                self._halt.check()
                if self._lost[kind] or self._controls.has_failures(kind):  # no success since
                    await self._require_a_working_control(kind)
        except SearchStopped:
            pass  # the caller still gets the results that were paid for
        except RunError as error:
            self._halt.set(error)

    async def _require_a_working_control(self, kind: Kind) -> None:
        controls = self._controls
        error = controls.last_error(kind) or self._last_error[kind]
        for control in map(
            copy.copy, islice(cycle(list(controls.worked[kind])[::-1]), CONTROL_CALLS)
        ):
            control.attempts, control.waited, control.may_use_reserve = 0, 0, True
            _, charge, raised = await self.retrier.run(control)
            self.retrier.store(control, charge)
            if not (failure := raised or control.error) or not may_be_outage(control, failure):
                controls.confirm(control)
                return self._keep_losses(kind)
            if diagnose(error := failure).fault is Fault.TRANSIENT:
                break  # it has had its retries
        what = "was refused" if diagnose(error).is_refusal else "keeps failing"
        raise self.retrier.fatal(kind, error, what)

    def _commit(self, call: Call, body: Json, charge: Charge) -> Json:
        def may_be_sent(secret: str) -> bool:
            """A secret that the models are sent anyway stays, or redaction would change a call."""
            is_proposed = call.kind == "reflection"
            return is_proposed or occurs_in(secret, call.inputs) or self._is_in_rows(secret)

        redactor, text = self.context.redactor, _encode(body)
        if (clean := redactor.clean(text, keep=may_be_sent)) != text:
            body = json.loads(clean)
        self.retrier.store(call, charge, masked := redactor.mask(clean))
        self._budget.count_charge(call.kind, call.key, charge)
        self._controls.record(call, body, self.retrier.limit.last_sequence)
        # The search is over once the test begins, so its last losses must replay as they were.
        for kind in self._lost if call.kind == "test" else [call.kind]:
            if kind != call.kind or not call.error:
                self._keep_losses(kind)
        if self.context.reporting.has_listeners:
            call.report(body if masked == clean else json.loads(masked))
        self._usage_check.check(call.kind, body, self._journal.totals)
        return body

    def _lose(self, call: Call, charge: Charge, error: Exception, is_refusal: bool) -> Json:
        lost, body = self._lost[call.kind], _REFUSED if is_refusal else _LOST
        lost[call.key] = _Loss(self.retrier.store(call, charge), body, charge)
        self._last_error[call.kind] = error
        logger.warning("A %s call was lost and has no result: %s.", call.kind, error_type(error))
        self._budget.count_charge(call.kind, call.key, charge)
        return body

    def _keep_losses(self, kind: Kind) -> None:
        while self._lost[kind]:
            key, loss = self._lost[kind].popitem()
            self._journal.set_result(loss.record, kind, key, _encode(loss.body))
