"""Runs rollouts on an executor's worker, and reports on them in plain data.

Outputs, exceptions and the worker's credentials never leave it.
"""

from __future__ import annotations

import asyncio
import json
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from textopt_core.engine.calls.attempt import Attempt
from textopt_core.engine.providers.connections import CONNECTION_POOLS, ConnectionPools
from textopt_core.engine.providers.failures import Diagnosis, Fault, diagnose
from textopt_core.engine.providers.tracing import import_langsmith_if_tracing
from textopt_core.engine.providers.traffic import observe_http_clients
from textopt_core.engine.storage.redaction import Redactor, occurs_in, secrets_of
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import system_fingerprint
from textopt_core.errors import RunError
from textopt_core.protocols.adapter import Adapter
from textopt_core.protocols.records import Split
from textopt_core.protocols.usage import METER, ModelCall
from textopt_core.utils.calling import THREADS, DaemonThreads, as_async

# A long rollout reports its usage this often, so that little is unknown if its worker is lost.
REPORT_SECONDS = 0.5


class Begin(NamedTuple):
    number: int
    texts: Mapping[str, str]
    datum: Any
    position: tuple[int, str, Split, int]


class Proceed(NamedTuple):
    """Asks for the next update. After one of `metric_error`, it lets the metric be tried again."""

    number: int


class Abandon(NamedTuple):
    number: int


class ErrorInfo(NamedTuple):
    """What the driver needs of an exception."""

    diagnosis: Diagnosis
    text: str
    frames: str


@dataclass
class WorkerUpdate:
    """What a rollout has done since its last update. With a `body` or an `error`, it is over."""

    usage: list[ModelCall] = field(default_factory=list)
    body: str | None = None
    error: ErrorInfo | None = None
    metric_error: ErrorInfo | None = None
    recorded_error: ErrorInfo | None = None


class AdapterHost:
    """Builds the adapter on a worker and runs its rollouts. It implements the `Host` protocol."""

    def __init__(self, task: Task) -> None:
        self._seed, self._parts = task.seed_candidate, _fingerprint(task.adapter)
        self._timeout = task.rollout_timeout
        self._running: dict[int, tuple[_HostedAttempt, asyncio.Task[None]]] = {}

    async def start(self, factory: Callable[[], Any]) -> str | None:
        self._threads, self._pools = DaemonThreads(), ConnectionPools()
        observe_http_clients()
        import_langsmith_if_tracing()
        try:
            adapter = await as_async(factory)()
            if not isinstance(adapter, Adapter):
                return f"the factory must return a textopt.Adapter, not {type(adapter).__name__}."
            adapter.components(self._seed)  # some adapters find their models here
        except Exception as error:
            return Redactor(()).error(error)
        self._adapter = adapter
        self._redactor = Redactor(secrets_of(adapter, adapter.models or ()), self._seed)
        parts = _fingerprint(adapter)
        if changed := [name for name, part in self._parts.items() if parts[name] != part]:
            return f"it is not like the run's own. What differs: {', '.join(changed)}."
        return None

    async def answer(self, message: Begin | Proceed | Abandon) -> WorkerUpdate:
        if isinstance(message, Begin):
            attempt = _HostedAttempt(message, self._redactor)
            self._running[message.number] = attempt, asyncio.create_task(self._run(attempt))
        attempt, task = self._running[message.number]
        if isinstance(message, Abandon):
            task.cancel()
        update = await attempt.next_update(may_retry=isinstance(message, Proceed))
        if update.body or update.error or isinstance(message, Abandon):
            del self._running[message.number]
        return update

    async def aclose(self) -> None:
        await self._pools.aclose()
        await self._adapter.aclose()

    async def _run(self, attempt: _HostedAttempt) -> None:
        THREADS.set(self._threads)
        CONNECTION_POOLS.set(self._pools)
        await attempt.run(self._adapter, self._timeout)


class _HostedAttempt(Attempt):
    def __init__(self, job: Begin, redactor: Redactor) -> None:
        self.iteration, self.phase, self.split, self.candidate_id = job.position
        self._job, self._redactor = job, redactor
        self._meter: list[ModelCall] = []
        self._reported = 0
        self._update = WorkerUpdate()
        self._has_update, self._may_retry = asyncio.Event(), asyncio.Event()
        self._asked_to_retry = False

    async def run(self, adapter: Adapter, timeout: float | None) -> None:
        METER.set(self._meter)
        try:
            try:
                body = await self.roll_out(adapter, self._job.texts, self._job.datum, timeout)
            except Exception as error:
                if _diagnosis(error).fault is not Fault.SYSTEM:
                    raise
                body = self.failure(error)
            is_given = partial(occurs_in, values=(self._job.texts, self._job.datum))
            self._update.body = self._redactor.clean(json.dumps(body), keep=is_given)
        except BaseException as error:  # the driver decides what to do, even about SystemExit
            self._update.error = self._error_info(error)
        self._has_update.set()

    async def next_update(self, may_retry: bool) -> WorkerUpdate:
        if may_retry and self._asked_to_retry:
            self._may_retry.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(REPORT_SECONDS):
                await self._has_update.wait()
        self._has_update.clear()
        update, self._update = self._update, WorkerUpdate()
        update.usage = self._meter[self._reported :]
        self._reported += len(update.usage)
        self._asked_to_retry = update.metric_error is not None
        return update

    def record_error(self, error: Exception) -> str:
        self._update.recorded_error = self._error_info(error)
        return self._update.recorded_error.text

    async def retry_metric(self, error: Exception) -> None:
        self._update.metric_error = self._error_info(error)
        self._may_retry.clear()
        self._has_update.set()
        await self._may_retry.wait()

    def _error_info(self, error: BaseException) -> ErrorInfo:
        # Lines of source are left out: they may hold a key.
        frames = [
            f"  {frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        text = self._redactor.error(error)
        return ErrorInfo(_diagnosis(error), text, "\n".join(frames))


def _fingerprint(adapter: Adapter) -> dict[str, str]:
    """The adapter's part of a run's fingerprint."""
    return system_fingerprint(Task(seed_candidate={"": ""}, adapter=adapter))


def _diagnosis(error: BaseException) -> Diagnosis:
    ends_any_run = isinstance(error, RunError) or not isinstance(error, Exception)
    return Diagnosis(Fault.FATAL) if ends_any_run else diagnose(error)
