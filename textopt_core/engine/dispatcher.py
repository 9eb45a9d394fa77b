"""Makes paid calls: once each, within the limits, retried in this one place, and journaled."""

from __future__ import annotations

import asyncio
import json
import random
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from textopt_core.engine.accounts import Accounts
from textopt_core.engine.failures import Fault, classify, retry_after
from textopt_core.engine.halt import Halt, SearchStopped
from textopt_core.engine.journal import Journal, Kind
from textopt_core.engine.pricing import FREE, Charge, Meter, Pricing
from textopt_core.engine.secrets import Redactor
from textopt_core.engine.task import Task
from textopt_core.engine.throttle import Pace, Slots
from textopt_core.protocols.errors import RunError
from textopt_core.protocols.plain import Json
from textopt_core.protocols.usage import METER, models_of

MAX_ATTEMPTS = 5
FIRST_BACK_OFF = 0.25
_LONGEST_RETRY_AFTER = 300
# A system need not call its model on every row.
_MOST_ROLLOUTS_UNCHARGED = 32
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Call(ABC):
    """One thing to pay for, named by its content."""

    kind: Kind
    key: str
    meter: Meter
    attempts = 0
    ticket = 0

    @abstractmethod
    async def perform(self) -> Json:
        """Make one attempt, and return its result as plain data."""

    @abstractmethod
    def failure(self, error: Exception) -> Json:
        """The result of a call that raised through its own fault. None loses the call."""

    @abstractmethod
    def committed(self, body: Json) -> None:
        """Hear that the call was paid for and stored."""


LOST = {"status": "lost"}


class Dispatcher:
    """Runs one batch at a time, so no decision can depend on the order in which calls finish."""

    def __init__(
        self, task: Task, journal: Journal, accounts: Accounts, halt: Halt, redactor: Redactor
    ) -> None:
        self.journal, self.accounts, self.redactor = journal, accounts, redactor
        self._task, self._halt = task, halt
        self._pricing = Pricing(task.prices)
        self._pace = Pace(task.requests_per_minute, task.tokens_per_minute)
        self._slots = Slots(task.concurrency, self._pace)
        self._turn = asyncio.Lock()
        # The records of calls lost since the last success of their kind. They stay mere attempts
        # until the provider is seen to be up, so that an outage leaves no holes in a resumed run.
        self._lost: dict[Kind, dict[str, int]] = {"rollout": {}, "test": {}, "reflection": {}}
        self._late: deque[Meter] = deque()
        self._last_error: dict[Kind, BaseException] = {}
        self._uncharged: Counter[Kind] = Counter()
        self._patience = 0

    def remaining(self) -> tuple[int, str]:
        self._check_halt()
        return self.accounts.reading(len(self._lost["rollout"]))

    async def run(self, calls: Sequence[Call]) -> list[Json]:
        """The result of each call, from the journal where it has one. All are of one kind."""
        async with self._turn:
            self._check_halt()
            bodies: dict[str, Json] = {}
            fresh: dict[str, Call] = {}
            for call in calls:
                if call.key in self._lost[call.kind]:
                    bodies[call.key] = LOST
                elif found := self.journal.find(call.key):
                    bodies[call.key] = found[0]
                    self.accounts.use(call.kind, call.key, found[1])
                else:
                    fresh.setdefault(call.key, call)
            if fresh:
                await self._pay(list(fresh.values()), bodies)
            return [bodies[call.key] for call in calls]

    def require_success(self, kind: Kind) -> None:
        """End the run if calls of this kind were lost and none has ever got through."""
        if self._lost[kind] and not self.journal.totals.calls[kind]:
            raise self._outage(kind)

    def close(self, *, keep_losses: bool) -> None:
        """Keep the last losses as such, or leave them as attempts that a resume makes again."""
        self._charge_late_calls()
        for kind, lost in self._lost.items():
            if keep_losses:
                self._keep_losses(kind)
            lost.clear()

    async def retry_metric(self, call: Call, error: Exception) -> None:
        """Wait until a call's metric may be tried again, or raise if it may not."""
        if call.attempts >= MAX_ATTEMPTS:
            raise error
        await self._back_off(call, error)
        self._begin_attempt(call)
        self.journal.commit(call.kind, None, None, FREE)

    def _check_halt(self) -> None:
        """A replay is free, and stopping within it would give less than the folder holds."""
        if not self.accounts.replaying:
            self._halt.check()

    async def _pay(self, calls: list[Call], bodies: dict[str, Json]) -> None:
        kind, concurrency = calls[0].kind, self._task.concurrency
        self.accounts.reserve(kind, len(calls), len(self._lost["rollout"]))
        # A few rows that always hang are no outage; most of a batch, or two whole waves, is one.
        self._patience = max(
            3 if kind == "reflection" else 5, min(2 * concurrency, len(calls) // 2)
        )
        queue, stops = iter(calls), list[SearchStopped]()
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(calls))):
                workers.create_task(self._work(queue, bodies, stops))
        self._halt.check()
        if stops:
            raise stops[0]

    async def _work(
        self, queue: Iterator[Call], bodies: dict[str, Json], stops: list[SearchStopped]
    ) -> None:
        try:
            for call in queue:
                bodies[call.key] = await self._serve(call)
        except SearchStopped as stop:
            stops.append(stop)
        except KeyboardInterrupt:
            self._halt.interrupt()
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self._halt.set(RunError("A call cancelled itself.", error))
        except BaseException as error:  # the other workers finish the calls they have paid for
            self._halt.set(error)

    async def _serve(self, call: Call) -> Json:
        while True:
            call.ticket = await self._slots.take()
            try:
                body, charge, error = await self._attempt(call)
                if error is None:
                    self._slots.grow()
                    return self._commit(call, body, charge)
                fault = classify(error)
                if fault is Fault.SYSTEM and (body := call.failure(error)):
                    return self._commit(call, body, charge)
                if fault is Fault.SYSTEM or (
                    fault is Fault.TRANSIENT and call.attempts >= MAX_ATTEMPTS
                ):
                    return self._lose(call, charge, error)
                self._store(call, charge)
                if fault is Fault.FATAL:
                    raise self._fatal(call.kind, error)
            finally:
                self._slots.give_back()
            await self._back_off(call, error)

    async def _attempt(self, call: Call) -> tuple[Json, Charge, Exception | None]:
        booked = 0.0
        if self._pace.limited:
            while (wait := self._pace.wait()) > 0:
                await self._sleep(call.kind, min(wait, 1.0))
            booked = self._pace.book()
        self._begin_attempt(call)
        meter = call.meter = Meter(self._late)
        METER.set(meter)
        body, failure = None, None
        try:
            body = await call.perform()
        except BaseException as error:
            if not isinstance(error, Exception) or isinstance(error, SearchStopped | RunError):
                self._store(call, self._pricing.charge(meter.read()))
                raise
            failure = error
        charge = self._pricing.charge(meter.read())
        if self._pace.limited:
            self._pace.settle(booked, charge)
        return body, charge, failure

    def _begin_attempt(self, call: Call) -> None:
        self._halt.check()
        self._charge_late_calls()
        self.accounts.admit(call.kind)
        self.journal.attempts.add()
        call.attempts += 1

    async def _back_off(self, call: Call, error: Exception) -> None:
        self._slots.shrink(call.ticket)
        asked = retry_after(error)
        if asked is not None and asked > _LONGEST_RETRY_AFTER:
            raise self._fatal(call.kind, error)
        own = FIRST_BACK_OFF * 3 ** (call.attempts - 1) * random.SystemRandom().uniform(0.5, 1)
        await self._sleep(call.kind, own if asked is None else asked + own / 10)

    async def _sleep(self, kind: Kind, seconds: float) -> None:
        self.accounts.admit(kind)
        await self._halt.sleep(
            seconds if kind == "test" else min(seconds, self.accounts.seconds_left)
        )

    def _commit(self, call: Call, body: Json, charge: Charge) -> Json:
        text = _encode(body)
        if (clean := self.redactor.clean(text)) != text:
            body = json.loads(clean)
        self._store(call, charge, clean)
        self.accounts.use(call.kind, call.key, charge)
        # The search is over once the test begins, so its last losses must replay as they were.
        for kind in self._lost if call.kind == "test" else [call.kind]:
            self._keep_losses(kind)
        call.committed(body)
        if self._task.max_cost_usd:
            self._require_a_price(call.kind, body)
        return body

    def _require_a_price(self, kind: Kind, body: Json) -> None:
        """End a run whose dollars turn out not to be counted."""
        if unpriced := self._pricing.unpriced:
            if unpriced.input_tokens or unpriced.output_tokens:
                raise RunError(Pricing.refusal(unpriced.model))
            raise RunError(Pricing.silence(unpriced.model))
        if self.journal.totals.charges[kind].model_calls or body.get("status") == "failed":
            return
        self._uncharged[kind] += 1
        if kind == "reflection":
            models, most = models_of(self._task.writer), 1
        else:
            models, most = self._task.adapter.models, _MOST_ROLLOUTS_UNCHARGED
        if models and self._uncharged[kind] >= most:
            raise RunError(Pricing.silence(models[0].name))

    def _lose(self, call: Call, charge: Charge, error: Exception) -> Json:
        self._lost[call.kind][call.key] = self._store(call, charge)
        self._last_error[call.kind] = error
        self.accounts.use(call.kind, call.key, charge)
        if len(self._lost[call.kind]) >= self._patience:
            raise self._outage(call.kind)
        return LOST

    def _store(self, call: Call, charge: Charge, body: str | None = None) -> int:
        call.meter.record = self.journal.commit(call.kind, body and call.key, body, charge)
        return call.meter.record

    def _keep_losses(self, kind: Kind) -> None:
        while self._lost[kind]:
            key, record = self._lost[kind].popitem()
            self.journal.give_result(record, kind, key, _encode(LOST))

    def _charge_late_calls(self) -> None:
        while self._late:
            meter = self._late.popleft()
            self.journal.add_charge(meter.record, self._pricing.charge(meter.read()))

    def _outage(self, kind: Kind) -> RunError:
        return self._fatal(kind, self._last_error[kind], "keeps failing")

    def _fatal(self, kind: Kind, error: BaseException, what: str = "was refused") -> RunError:
        who = "The reflection model" if kind == "reflection" else "The system or its metric"
        return RunError(f"{who} {what}: {self.redactor.error(error)}", error)
