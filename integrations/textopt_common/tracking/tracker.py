"""The base of reporters that send a run to an experiment tracker."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod

from textopt_common.tracking.experiments import Service
from textopt_common.tracking.upload import Settings, Upload
from textopt_core import SetupError, TextoptError, replay_run
from textopt_core.integration import Event, Redactor, RunFinished, RunStarted

REQUEST_SECONDS = 20


class Tracker(ABC):
    """Sends each validated candidate as an experiment, and the winner's test as one more."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @abstractmethod
    def connect(self, start: RunStarted) -> Service:
        """The service for one run. It makes no request yet."""

    def for_run(self, redactor: Redactor) -> Upload:
        """Called by the engine: each run has its own upload, so one reporter can serve many."""
        return Upload(self.connect, self._settings, redactor)

    def on_event(self, event: Event) -> None:
        """Take one run's events by hand. `RunFinished` raises if anything was not delivered."""
        if isinstance(event, RunStarted):
            self._upload = self.for_run(Redactor(()))
        _deliver(event, self._upload)

    def send(self, run_dir: str | os.PathLike[str]) -> int:
        """Send a stored run, duplicating nothing. Returns how many of its rows the service has.

        Raises:
            TextoptError: Some rows were not delivered. It says how many, and why.
        """
        upload = self.for_run(Redactor(()))
        for event in replay_run(run_dir):
            _deliver(event, upload)
        return upload.delivered


def _deliver(event: Event, upload: Upload) -> None:
    upload.expect(event)
    upload.on_event(event)
    if isinstance(event, RunFinished) and (loss := upload.stop()):
        raise TextoptError(loss)


def require_names(**names: object) -> None:
    """Refuse any of the names that is given and is not text."""
    for option, name in names.items():
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise SetupError(f"{option} must be a name, not {name!r}.")
