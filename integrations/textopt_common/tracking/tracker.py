"""The base of reporters that send a run to an experiment tracker."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import Annotated

from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from textopt_common.tracking.experiments import Service
from textopt_common.tracking.upload import Settings, Upload
from textopt_core import TextoptError, events, replay_run
from textopt_core.integration import Redactor

REQUEST_SECONDS = 20


def _not_blank(name: str) -> str:
    if not name.strip():
        raise PydanticCustomError("blank_name", "a name")
    return name


Name = Annotated[str, AfterValidator(_not_blank)]
"""The type of a project's, a dataset's or an experiment's name, for `check_values`."""


class Tracker(ABC):
    """Sends each validated candidate as an experiment, and the winner's test as one more."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @abstractmethod
    def connect(self, start: events.RunStarted) -> Service:
        """The service for one run. It makes no request yet."""

    def for_run(self, redactor: Redactor) -> Upload:
        """Called by the engine: each run has its own upload, so one reporter can serve many."""
        return Upload(self.connect, self._settings, redactor)

    def on_event(self, event: events.Event) -> None:
        """Accept one run's events directly. `RunFinished` raises if anything was not delivered."""
        if isinstance(event, events.RunStarted):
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


def _deliver(event: events.Event, upload: Upload) -> None:
    upload.expect(event)
    upload.on_event(event)
    if isinstance(event, events.RunFinished) and (loss := upload.stop()):
        raise TextoptError(loss)
