"""Sends rollouts to an executor's workers. Usage is charged, and retries are decided, here."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from textopt_core.engine.calls.attempt import Attempt
from textopt_core.engine.calls.call import RunContext
from textopt_core.engine.calls.worker import Abandon, Begin, ErrorInfo, Proceed, WorkerUpdate
from textopt_core.engine.providers.failures import Fault
from textopt_core.engine.storage.charges import Kind
from textopt_core.errors import RunError, SetupError, TransientError
from textopt_core.protocols.executor import Send, Workers
from textopt_core.protocols.usage import METER
from textopt_core.utils.json_values import Json


class WorkerError(SetupError):
    """Stands for an exception on a worker that is not transient."""


class RemoteRollouts:
    """Makes attempts on a run's workers."""

    def __init__(self, workers: Workers, context: RunContext) -> None:
        self._workers, self._context, self._redactor = workers, context, context.redactor
        self._numbers = itertools.count()

    async def roll_out(
        self, attempt: Attempt, kind: Kind, texts: Mapping[str, str], datum: Any
    ) -> Json:
        def check() -> None:  # the run may have stopped while this rollout waited for a worker
            self._context.halt.check()
            self._context.budget.check_attempt(kind)

        position = attempt.iteration, attempt.phase, attempt.split, attempt.candidate_id
        begin = Begin(next(self._numbers), dict(texts), datum, position)
        try:
            async with self._workers.lease(check) as send:
                update = await self._follow(attempt, send, begin)
        except SetupError as error:
            cause = self._redactor.error(error).removeprefix("SetupError: ")
            raise RunError(cause, SetupError(cause)) from None
        if update.body is None:
            assert update.error
            raise self._exception(update.error)
        return json.loads(update.body)

    async def _follow(self, attempt: Attempt, send: Send, begin: Begin) -> WorkerUpdate:
        """Exchange messages with the worker until the rollout ends, and return the last update."""
        update = await _exchange(send, begin)
        while True:
            if update.recorded_error:
                attempt.error = self._exception(update.recorded_error)
                attempt.record_error(attempt.error)
            if update.body or update.error:
                return update
            if update.metric_error:
                try:
                    await attempt.retry_metric(self._exception(update.metric_error))
                except Exception:
                    with suppress(TransientError):
                        await _exchange(send, Abandon(begin.number))
                    raise
            update = await _exchange(send, Proceed(begin.number))

    def _exception(self, info: ErrorInfo) -> Exception:
        """An exception that the dispatcher treats as it would have treated the worker's."""
        kind = TransientError if info.diagnosis.fault is Fault.TRANSIENT else WorkerError
        error = kind(self._redactor.clean(info.text))
        vars(error)["diagnosis"] = info.diagnosis
        error.add_note(f"Raised on a worker, at:\n{info.frames}")
        return error


async def _exchange(send: Send, message: Begin | Proceed | Abandon) -> WorkerUpdate:
    update: WorkerUpdate = await send(message)
    if (meter := METER.get()) is not None:
        meter += update.usage
    return update
