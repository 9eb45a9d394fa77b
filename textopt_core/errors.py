"""The errors that textopt raises or recognises."""

from __future__ import annotations

from typing import Any


class TextoptError(Exception):
    """The root of textopt's errors."""


class SetupError(TextoptError, ValueError):
    """The task, as given, cannot be run. Raised before any spend."""


class TransientError(TextoptError):
    """Raise this from your own code to mark a failure as temporary, and not the prompt's fault.

    The call is retried, after `retry_after` seconds if given, and never becomes a score.
    """

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


class RunError(TextoptError):
    """The run cannot go on. What was paid for is in the run folder and can be resumed.

    Attributes:
        cause: The exception that ended the run, if there was one.
        result: What the call would have returned, as far as it got. For a search, this is a
            `Result` with the best candidate that was validated.
    """

    result: Any = None

    def __init__(self, message: str, cause: BaseException | None = None) -> None:
        super().__init__(message)
        self.cause = self.__cause__ = cause


class SearchStopped(Exception):
    """Ends an optimizer's `search` when a cap is reached or the run is interrupted."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
