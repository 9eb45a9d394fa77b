"""Uploads one run to a tracker in batches, with retries, and counts the rows that are lost."""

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
_PAUSE_SECONDS = 30.0
_LOG_SECONDS = 5.0
_MAX_CONSECUTIVE_REJECTIONS = 5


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
class _UploadJob:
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
        self._jobs: list[_UploadJob] = []
        self._log = _UploadJob()
        self._stopped = threading.Event()
        self._paused_until = self._sent_at = time.monotonic()
        self._error: BaseException | None = None
        self._is_unauthorized = self._is_finished = self._has_final_metadata = False
        self._consecutive_rejections = 0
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
                    self._send_unless_paused([self._log])
            case events.CandidateValidated() | events.CandidateTested() if self._outcomes(event):
                experiment = self._view.experiment(event)
                self._jobs.append(_UploadJob(list(experiment.entries), experiment))
                self._send_unless_paused(self._jobs)
            case events.RunFinished():
                self._finish(event)

    def stop(self) -> str | None:
        self._stopped.set()
        if self._has_final_metadata and self.delivered == self._expected:
            return None
        causes = [] if self._is_finished else ["it did not finish in time"]
        if self._error:
            causes.append(self._redactor.error(self._error))
        cause = "; ".join(causes) or "they could not be read"
        if secret := self._settings.secret:
            cause = cause.replace(secret, "[redacted]")
        missing = self._expected - self.delivered
        loss = f"{missing} of {self._expected} rows" if missing else "the run's final metadata"
        folder = self._start and self._start.run_dir
        how = f"call the reporter's send({str(folder)!r}), or run textopt upload on that folder"
        advice = f" To send the rest, {how}." if folder else ""
        return f"{self._settings.tracker} did not deliver {loss} ({cause}).{advice}"

    def _outcomes(self, event: events.Event) -> Sequence[Outcome]:
        """The outcomes to upload for an event. Of the test set, only the winner's are sent."""
        match event:
            case events.CandidateValidated() | events.CandidateTested(is_winner=True):
                return event.outcomes
            case events.RolloutFinished() if self._settings.log_rollouts:
                return [event.outcome]
        return []

    def _finish(self, event: events.RunFinished) -> None:
        for job in self._jobs:
            if job.experiment:
                self._view.add_final_metadata(job.experiment, event)
        if self._send([*self._jobs, self._log]):
            try:
                self._update_metadata()
                self._has_final_metadata = True
            except Exception as error:
                self._error = error
        for split, title in (("validation", "candidates"), ("test", "held-out test")):
            jobs = [job for job in self._jobs if job.experiment and job.experiment.split == split]
            remotes = [job.remote for job in jobs if job.remote]
            if remotes and not self._stopped.is_set():
                print(f"{self._settings.tracker}, {title}: {self._service.link(remotes)}")
        self._is_finished = True

    def _update_metadata(self) -> None:
        for job in self._jobs:
            if job.experiment and (remote := job.remote):
                metadata = job.experiment.metadata
                if any(remote.metadata.get(name) != value for name, value in metadata.items()):
                    self._retrying(partial(self._service.update, remote, metadata))

    def _send_unless_paused(self, jobs: Sequence[_UploadJob]) -> None:
        if time.monotonic() >= self._paused_until and not self._send(jobs):
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        self._sent_at = time.monotonic()

    def _send(self, jobs: Sequence[_UploadJob]) -> bool:
        """Send the jobs, skipping any that is rejected. Return False if the service is down."""
        for job in jobs:
            if self._is_unauthorized or self._stopped.is_set():
                return False
            try:
                self._send_job(job)
            except Exception as error:
                self._error = error
                fault = classify(_http_error(error))
                self._is_unauthorized = fault is Fault.FATAL
                if fault is not Fault.SYSTEM:
                    return False
                job.waiting.clear()
        return True

    def _send_job(self, job: _UploadJob) -> None:
        if job.waiting and job.experiment and not job.remote:
            job.remote = self._open(job.experiment)
            missing = [entry for entry in job.waiting if entry.key not in job.remote.uploaded_keys]
            self.delivered += len(job.waiting) - len(missing)
            job.waiting = missing
        self._consecutive_rejections = 0
        while job.waiting:
            self._write(job, min(BATCH, len(job.waiting)))

    def _open(self, experiment: Experiment) -> RemoteExperiment:
        """Open the experiment. If other results have its name, add a suffix to the name."""
        for _ in range(3):
            if remote := self._retrying(partial(self._service.open, experiment)):
                return remote
            owner = [experiment.metadata["run_id"], experiment.metadata["texts_digest"]]
            experiment.name += f"-{digest(owner)[:6]}"
        raise ValueError(f"The name {experiment.name!r} is taken. Choose another prefix.")

    def _write(self, job: _UploadJob, count: int) -> None:
        """Send the first entries. A rejected batch is bisected to isolate the bad rows."""
        rejection = self._try_write(job, count)
        if rejection and count > 1:
            self._write(job, count // 2)
            self._write(job, count - count // 2)
            return
        del job.waiting[:count]
        if rejection is None or status_of(rejection) == 409:  # the service has that row already
            self.delivered += count
            self._consecutive_rejections = 0
            return
        self._error = rejection
        self._consecutive_rejections += 1
        if self._consecutive_rejections >= _MAX_CONSECUTIVE_REJECTIONS:
            raise rejection

    def _try_write(self, job: _UploadJob, count: int) -> Exception | None:
        """Write the first entries. Return the error if the service rejects their content."""
        write = partial(self._service.write, job.remote) if job.remote else self._service.log
        try:
            self._retrying(partial(write, job.waiting[:count]))
        except Exception as error:
            if status_of(error) not in (400, 409, 413, 422):
                raise
            return error
        return None

    def _retrying(self, request: Callable[[], T]) -> T:
        """Make a request, and retry it after a transient error until the upload is stopped."""
        # Scorers import this module too, and need no tenacity.
        from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

        def attempt() -> T:
            if self._stopped.is_set():
                raise TimeoutError("the run stopped waiting for the upload")
            return request()

        def is_transient(error: BaseException) -> bool:
            return not self._stopped.is_set() and classify(_http_error(error)) is Fault.TRANSIENT

        def back_off(state: RetryCallState) -> float:
            assert state.outcome
            # The error is reported if the run stops waiting before the next attempt.
            self._error = error = state.outcome.exception()
            asked = error and retry_after(_http_error(error))
            return min(asked or FIRST_BACK_OFF * state.attempt_number, _LONGEST_WAIT)

        return Retrying(
            retry=retry_if_exception(is_transient),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=back_off,
            sleep=self._stopped.wait,  # type: ignore[arg-type]
            reraise=True,
        )(attempt)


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
