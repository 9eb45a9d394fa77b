"""Gets one run to a tracker: in batches, through failures, and with every row accounted for."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from textopt_common.tracking.experiments import (
    Experiment,
    ExperimentRow,
    RemoteExperiment,
    RunView,
    Service,
)
from textopt_core import Outcome, events
from textopt_core.integration import Fault, Redactor, classify, digest, retry_after

T = TypeVar("T")

BATCH = 100
FIRST_BACK_OFF = 0.5
_ATTEMPTS = 3
_LONGEST_WAIT = 60.0
_REST_SECONDS = 30.0
_LOG_SECONDS = 5.0
_MAX_REFUSED_IN_A_ROW = 5


@dataclass(frozen=True)
class Settings:
    """What an upload needs to know of its reporter.

    Attributes:
        tracker: The reporter's name, for messages.
        label: Starts the experiments' names, with the run's id, if there is no `prefix`.
        secret: The tracker's own key, which its errors may echo.
    """

    tracker: str
    label: str
    prefix: str | None
    secret: str | None
    log_rollouts: bool = False


@dataclass
class _Batch:
    """Entries still to be sent, to an experiment or else to the log."""

    waiting: list[ExperimentRow] = field(default_factory=list)
    experiment: Experiment | None = None
    remote: RemoteExperiment | None = None


class Upload:
    """The `Delivery` of one run. What cannot be sent is tried again later, and at the end."""

    def __init__(
        self,
        connect: Callable[[events.RunStarted], Service],
        settings: Settings,
        redactor: Redactor,
    ) -> None:
        self._connect, self._settings, self._redactor = connect, settings, redactor
        self._jobs: list[_Batch] = []
        self._log = _Batch()
        self._stopped = threading.Event()
        self._rest_until = self._sent_at = time.monotonic()
        self._error: Exception | None = None
        self._is_shut_out = self._is_over = self._is_described = False
        self._refused_in_a_row = 0
        self._start: events.RunStarted | None = None
        self._expected = self.delivered = 0

    def expect(self, event: events.Event) -> None:
        if isinstance(event, events.RunStarted):
            self._start = event
        self._expected += sum(outcome.status != "lost" for outcome in self._outcomes(event))

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                prefix = self._settings.prefix or f"{self._settings.label}-{event.run_id[:8]}"
                self._view = RunView(event, prefix, self._redactor)
                self._service = self._connect(event)
            case events.RolloutFinished() if self._outcomes(event):
                self._log.waiting.append(self._view.rollout(event))
                is_due = time.monotonic() - self._sent_at > _LOG_SECONDS
                if is_due or len(self._log.waiting) >= BATCH:
                    self._send_unless_resting([self._log])
            case events.CandidateValidated() | events.CandidateTested() if self._outcomes(event):
                experiment = self._view.experiment(event)
                self._jobs.append(_Batch(list(experiment.entries), experiment))
                self._send_unless_resting(self._jobs)
            case events.RunFinished():
                self._finish(event)

    def stop(self) -> str | None:
        self._stopped.set()
        if self._is_described and self.delivered == self._expected:
            return None
        causes = [] if self._is_over else ["it did not finish in time"]
        if self._error:
            causes.append(self._redactor.error(self._error))
        cause = "; ".join(causes) or "they could not be read"
        if secret := self._settings.secret:
            cause = cause.replace(secret, "[redacted]")
        missing = self._expected - self.delivered
        loss = f"{missing} of {self._expected} rows" if missing else "the run's final metadata"
        folder = self._start and self._start.run_dir
        advice = f" To send the rest, call the reporter's send({str(folder)!r})." if folder else ""
        return f"{self._settings.tracker} did not deliver {loss} ({cause}).{advice}"

    def _outcomes(self, event: events.Event) -> Sequence[Outcome]:
        """What an event adds. Of the test, only the winner's: nothing may be chosen by it."""
        match event:
            case events.CandidateValidated() | events.CandidateTested(is_winner=True):
                return event.outcomes
            case events.RolloutFinished() if self._settings.log_rollouts:
                return [event.outcome]
        return []

    def _finish(self, event: events.RunFinished) -> None:
        for job in self._jobs:
            if job.experiment:
                self._view.conclude(job.experiment, event.result)
        if self._send([*self._jobs, self._log]):
            try:
                self._update_metadata()
                self._is_described = True
            except Exception as error:
                self._error = error
        for split, title in (("validation", "candidates"), ("test", "held-out test")):
            jobs = [job for job in self._jobs if job.experiment and job.experiment.split == split]
            remotes = [job.remote for job in jobs if job.remote]
            if remotes and not self._stopped.is_set():
                print(f"{self._settings.tracker}, {title}: {self._service.link(remotes)}")
        self._is_over = True

    def _update_metadata(self) -> None:
        for job in self._jobs:
            if job.experiment and (remote := job.remote):
                metadata = job.experiment.metadata
                if any(remote.metadata.get(name) != value for name, value in metadata.items()):
                    self._retrying(partial(self._service.update, remote, metadata))

    def _send_unless_resting(self, jobs: Sequence[_Batch]) -> None:
        if time.monotonic() >= self._rest_until and not self._send(jobs):
            self._rest_until = time.monotonic() + _REST_SECONDS
        self._sent_at = time.monotonic()

    def _send(self, jobs: Sequence[_Batch]) -> bool:
        """False if the service is out of reach. A job that it rejects does not hold up the rest."""
        for job in jobs:
            if self._is_shut_out or self._stopped.is_set():
                return False
            try:
                self._complete(job)
            except Exception as error:
                self._error = error
                fault = classify(_http_error(error))
                self._is_shut_out = fault is Fault.FATAL
                if fault is not Fault.SYSTEM:
                    return False
                job.waiting.clear()
        return True

    def _complete(self, job: _Batch) -> None:
        if job.waiting and job.experiment and not job.remote:
            job.remote = self._open(job.experiment)
            missing = [entry for entry in job.waiting if entry.key not in job.remote.holds]
            self.delivered += len(job.waiting) - len(missing)
            job.waiting = missing
        self._refused_in_a_row = 0
        while job.waiting:
            self._write(job, min(BATCH, len(job.waiting)))

    def _open(self, experiment: Experiment) -> RemoteExperiment:
        """Under its own name or, where other results have that, under a longer one."""
        for _ in range(3):
            if remote := self._retrying(partial(self._service.open, experiment)):
                return remote
            owner = [experiment.metadata["run_id"], experiment.metadata["texts_digest"]]
            experiment.name += f"-{digest(owner)[:6]}"
        raise ValueError(f"The name {experiment.name!r} is taken. Choose another prefix.")

    def _write(self, job: _Batch, count: int) -> None:
        """Send the first entries. A refused batch is halved, so that one row cannot sink others."""
        refusal = self._offer(job, count)
        if refusal and count > 1:
            self._write(job, count // 2)
            self._write(job, count - count // 2)
            return
        del job.waiting[:count]
        if refusal is None or status_of(refusal) == 409:  # the service has that row already
            self.delivered += count
            self._refused_in_a_row = 0
            return
        self._error = refusal
        self._refused_in_a_row += 1
        if self._refused_in_a_row >= _MAX_REFUSED_IN_A_ROW:
            raise refusal

    def _offer(self, job: _Batch, count: int) -> Exception | None:
        """The service's objection to the entries themselves, if it has one."""
        write = partial(self._service.write, job.remote) if job.remote else self._service.log
        try:
            self._retrying(partial(write, job.waiting[:count]))
        except Exception as error:
            if status_of(error) not in (400, 409, 413, 422):
                raise
            return error
        return None

    def _retrying(self, request: Callable[[], T]) -> T:
        attempts = 0
        while not self._stopped.is_set():
            try:
                return request()
            except Exception as error:
                attempts += 1
                cause = _http_error(error)
                if attempts == _ATTEMPTS or classify(cause) is not Fault.TRANSIENT:
                    raise
                self._error = error
                seconds = retry_after(cause) or FIRST_BACK_OFF * attempts
                self._stopped.wait(min(seconds, _LONGEST_WAIT))
        raise TimeoutError("the run has stopped waiting")


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an SDK's error."""
    return _own_status(_http_error(error))


def _http_error(error: BaseException) -> BaseException:
    """The error that has the response, which some SDKs keep only as the context of their own."""
    context = error.__context__
    return context if context and _own_status(context) and not _own_status(error) else error


def _own_status(error: BaseException) -> int | None:
    holder = error if hasattr(error, "status_code") else getattr(error, "response", None)
    return getattr(holder, "status_code", None)
