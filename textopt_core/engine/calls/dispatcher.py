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

from textopt_core.engine.calls.call import Call, Halt
from textopt_core.engine.calls.controls import CONTROLS, Controls, is_suspect
from textopt_core.engine.calls.retries import Retrier
from textopt_core.engine.calls.scheduling import OrderedWaits
from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.money.enforcement import UsageCheck
from textopt_core.engine.providers.failures import Fault, diagnose
from textopt_core.engine.storage.charges import Charge, Kind
from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.storage.redaction import Redactor, occurs_in
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import Plan
from textopt_core.errors import RunError, SearchStopped
from textopt_core.utils.json_values import Json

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
        self,
        plan: Plan[Task],
        journal: Journal,
        budget: BudgetTracker,
        halt: Halt,
        redactor: Redactor,
    ) -> None:
        self.journal, self.budget, self.redactor = journal, budget, redactor
        task, splits = plan.task, plan.splits
        self._task, self._halt = task, halt
        rows = [row.datum for each in splits.by_name().values() for row in each]
        self._is_in_rows = cache(lambda secret: occurs_in(secret, rows))
        self.retrier = Retrier(task, journal, budget, halt, redactor, lambda k: bool(self._lost[k]))
        self._usage_check = UsageCheck(task, self.retrier.pricing)
        self._controls, self._turns = Controls(), OrderedWaits()
        self._queue: deque[Call] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._pending: dict[str, asyncio.Future[Json]] = {}
        self._pending_calls: Counter[Kind] = Counter()
        # The records of calls lost since the last success of their kind. They stay mere attempts
        # until the provider is seen to be up, so that an outage leaves no holes in a resumed run.
        self._lost: dict[Kind, dict[str, _Loss]] = {"rollout": {}, "test": {}, "reflection": {}}
        self._last_error: dict[Kind, BaseException] = {}
        self._patience: Counter[Kind] = Counter()

    def remaining(self) -> tuple[int, str]:
        self._check_halt()
        return self.budget.reading(self._pending_calls["rollout"], len(self._lost["rollout"]))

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
            self.budget.reserve(kind, len(fresh), unpaid)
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
            self.budget.count(call.kind, call.key)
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
        await self.retrier.pools.aclose()

    def require_success(self, kind: Kind) -> None:
        """End the run if calls of this kind were lost and none has ever got through."""
        if self._lost[kind] and not self.journal.totals.calls[kind]:
            raise self.retrier.fatal(kind, self._last_error[kind], "keeps failing")

    def close(self, *, keep_losses: bool) -> None:
        """Keep the last losses as such, or leave them as attempts that a resume makes again."""
        self.retrier.charge_late_calls()
        if cause := self._halt.cause:  # the failures just before it may be part of an outage
            is_stop = isinstance(cause, SearchStopped)
            if keys := self._controls.take_failures(only_if_refused=is_stop):
                self.journal.void(keys)
        for kind, lost in self._lost.items():
            if keep_losses:
                self._keep_losses(kind)
            lost.clear()

    def _check_halt(self) -> None:
        """A replay is free, and stopping within it would give less than the folder holds."""
        if not self.budget.replaying:
            self._halt.check()

    def _result(self, call: Call, future: asyncio.Future[Json] | None) -> Json:
        if future is not None:
            if isinstance(body := future.result(), SearchStopped):
                raise body
            return body
        loss = self._lost[call.kind].get(call.key)
        if not (found := (loss.body, loss.charge) if loss else self.journal.find(call.key)):
            raise AssertionError("a call that was started is pending, lost or stored")
        self.budget.use(call.kind, call.key, found[1])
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
        body, charge, error = await self.retrier.run(call)
        if error and self._is_own_failure(call, error):
            body = call.failure(error)
        if body or not error:
            body = self._commit(call, body, charge)
        else:
            is_refusal = call.may_be_too_long and diagnose(error).fault is Fault.SYSTEM
            body = self._lose(call, charge, error, is_refusal)
        if call.error and diagnose(call.error).is_denial:
            # If the key is at fault, this keeps a second wave from starting.
            await self.retrier.limit.wait_until(
                lambda: self._controls.of(call.kind) or not self.retrier.limit.taken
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
            _, charge, raised = await self.retrier.run(control)
            self.retrier.store(control, charge)
            if not (failure := raised or control.error) or not is_suspect(control, failure):
                controls.confirm(control)
                return self._keep_losses(kind)
            if diagnose(error := failure).fault is Fault.TRANSIENT:
                break  # it has had its retries
        what = "was refused" if diagnose(error).is_refusal else "keeps failing"
        raise self.retrier.fatal(kind, error, what)

    def _commit(self, call: Call, body: Json, charge: Charge) -> Json:
        def may_be_sent(secret: str) -> bool:
            """Only a secret that the system itself gave away is kept from the models."""
            is_proposed = call.kind == "reflection"
            return is_proposed or occurs_in(secret, call.inputs) or self._is_in_rows(secret)

        text = _encode(body)
        if (clean := self.redactor.clean(text, keep=may_be_sent)) != text:
            body = json.loads(clean)
        self.retrier.store(call, charge, masked := self.redactor.mask(clean))
        self.budget.use(call.kind, call.key, charge)
        self._controls.note(call, body, self.retrier.limit.last_ticket)
        # The search is over once the test begins, so its last losses must replay as they were.
        for kind in self._lost if call.kind == "test" else [call.kind]:
            if kind != call.kind or not call.error:
                self._keep_losses(kind)
        call.committed(body if masked == clean else json.loads(masked))
        self._usage_check.check(call.kind, body, self.journal.totals)
        return body

    def _lose(self, call: Call, charge: Charge, error: Exception, is_refusal: bool) -> Json:
        lost, body = self._lost[call.kind], _REFUSED if is_refusal else LOST
        lost[call.key] = _Loss(self.retrier.store(call, charge), body, charge)
        self._last_error[call.kind] = error
        self.budget.use(call.kind, call.key, charge)
        return body

    def _keep_losses(self, kind: Kind) -> None:
        while self._lost[kind]:
            key, loss = self._lost[kind].popitem()
            self.journal.give_result(loss.record, kind, key, _encode(loss.body))
