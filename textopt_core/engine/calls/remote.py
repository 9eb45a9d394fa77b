"""The driver's side of a rollout on a worker: it charges the usage and decides on every retry."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from textopt_core.engine.calls.attempt import Attempt
from textopt_core.engine.calls.call import Halt
from textopt_core.engine.calls.worker import (
    Abandon,
    AdapterHost,
    Begin,
    ErrorInfo,
    Proceed,
    WorkerUpdate,
)
from textopt_core.engine.money.budget import BudgetTracker
from textopt_core.engine.providers.failures import Fault
from textopt_core.engine.storage.charges import Kind
from textopt_core.engine.storage.redaction import Redactor
from textopt_core.engine.task.options import Task
from textopt_core.errors import RunError, SetupError, TransientError
from textopt_core.protocols.executor import Send, Workers
from textopt_core.protocols.usage import METER
from textopt_core.utils.json_values import Json


class WorkerError(SetupError):
    """Stands for an exception on a worker that trying again would not cure."""


def workers_of(task: Task) -> AbstractContextManager[Workers | None]:
    if task.executor is None:
        return nullcontext()
    return task.executor.open(AdapterHost(task), task.adapter, task.concurrency)


class RemoteRollouts:
    """Makes attempts on a run's workers."""

    def __init__(
        self, workers: Workers, budget: BudgetTracker, halt: Halt, redactor: Redactor
    ) -> None:
        self._workers, self._budget = workers, budget
        self._halt, self._redactor = halt, redactor
        self._numbers = itertools.count()

    async def roll_out(
        self, attempt: Attempt, kind: Kind, texts: Mapping[str, str], datum: Any
    ) -> Json:
        def check() -> None:  # the run may have stopped while this rollout waited for a worker
            self._halt.check()
            self._budget.admit(kind)

        place = attempt.iteration, attempt.phase, attempt.split, attempt.candidate_id
        begin = Begin(next(self._numbers), dict(texts), datum, place)
        try:
            async with self._workers.lease(check) as send:
                report = await self._follow(attempt, send, begin)
        except SetupError as error:
            cause = self._redactor.error(error).removeprefix("SetupError: ")
            raise RunError(cause, SetupError(cause)) from None
        if report.body is None:
            assert report.error
            raise self._exception(report.error)
        return json.loads(report.body)

    async def _follow(self, attempt: Attempt, send: Send, begin: Begin) -> WorkerUpdate:
        """The rollout's last report."""
        report = await _ask(send, begin)
        while True:
            if report.blamed:
                attempt.error = self._exception(report.blamed)
                attempt.blame(attempt.error)
            if report.body or report.error:
                return report
            if report.metric_error:
                try:
                    await attempt.retry_metric(self._exception(report.metric_error))
                except Exception:
                    with suppress(TransientError):
                        await _ask(send, Abandon(begin.number))
                    raise
            report = await _ask(send, Proceed(begin.number))

    def _exception(self, info: ErrorInfo) -> Exception:
        """An exception that the dispatcher treats as it would have treated the worker's."""
        kind = TransientError if info.diagnosis.fault is Fault.TRANSIENT else WorkerError
        error = kind(self._redactor.clean(info.text))
        vars(error)["diagnosis"] = info.diagnosis
        error.add_note(f"Raised on a worker, at:\n{info.frames}")
        return error


async def _ask(send: Send, message: Begin | Proceed | Abandon) -> WorkerUpdate:
    report: WorkerUpdate = await send(message)
    if (meter := METER.get()) is not None:
        meter += report.usage
    return report
