"""Decides when failures are checked against a control: a call that worked before.

An exception does not say whether it depends on the row and the candidate, or would meet any call.
A success that starts after the failure shows the first, and a control that now fails the second.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from textopt_core.engine.calls.call import Call
from textopt_core.engine.providers.failures import Diagnosis, Fault, diagnose
from textopt_core.engine.storage.charges import Kind
from textopt_core.utils.json_values import Json

# One control could fail by chance.
CONTROLS = 3
# A server's refusals are checked sooner than errors in the user's code.
_REFUSALS_IN_A_ROW = 3
_ERRORS_IN_A_ROW = 5


class _Failure(NamedTuple):
    """`ticket` is that of the last call that had started when it failed."""

    ticket: int
    error: Exception
    diagnosis: Diagnosis


def is_suspect(call: Call, error: Exception) -> bool:
    """Whether a failure could be an outage. Being unable to read a model's answer cannot."""
    return not (call.meter and diagnose(error).is_about_data)


class Controls:
    """Keeps the latest calls that worked, and the rollouts that have failed since.

    Attributes:
        lock: Held during a check, so that failures at the same time share one.
    """

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        rollouts: deque[Call] = deque(maxlen=CONTROLS)
        self._worked = {"rollout": rollouts, "test": rollouts, "reflection": deque(maxlen=1)}
        self._failures: dict[str, _Failure] = {}
        self._errors_in_a_row = 0
        self._uncounted: dict[str, _Failure | None] = {}  # results that no batch has reached

    def of(self, kind: Kind) -> list[Call]:
        return list(reversed(self._worked[kind]))

    def note(self, call: Call, body: Json, last_ticket: int) -> None:
        """Enter a call whose result has just been stored."""
        if call.error and is_suspect(call, call.error):
            self._failures[call.key] = _Failure(last_ticket, call.error, diagnose(call.error))
        elif not call.error:
            self.offer(call, body)
            self.confirm(call)
        if call.kind != "reflection":
            self._uncounted[call.key] = self._failures.get(call.key)

    def offer(self, call: Call, body: Json) -> None:
        """Keep a call as a control if it worked. One from the journal serves a resume."""
        if body.get("status") == "scored" or body.get("text"):
            self._worked[call.kind].append(call)

    def confirm(self, success: Call) -> None:
        """What failed before this call started did so through its own fault."""
        if self._failures and success.kind != "reflection":
            self._failures = {k: f for k, f in self._failures.items() if f.ticket >= success.ticket}

    def is_due(self, call: Call, patience: int) -> bool:
        """Whether a call that has just ended needs a check at once.

        With no control, a check ends the run. So `patience` calls must be denied first.
        """
        if (failure := self._failures.get(call.key)) is None:
            return False
        found = [each.diagnosis for each in self._failures.values()]
        if not self._worked[call.kind]:
            return sum(each.is_denial for each in found) >= patience
        refusals = sum(each.is_refusal for each in found)
        return failure.diagnosis.fault is Fault.TRANSIENT or refusals >= _REFUSALS_IN_A_ROW

    def is_due_after(self, batch: Sequence[Call]) -> bool:
        """Whether a batch needs a check before the search sees it. Errors count in its order."""
        last = None
        for call in batch:
            if call.key in self._uncounted:
                last = self._uncounted.pop(call.key)
                self._errors_in_a_row = self._errors_in_a_row + 1 if last else 0
        if last is None or not self._worked["rollout"]:
            return False
        if is_due := last.diagnosis.is_refusal or self._errors_in_a_row >= _ERRORS_IN_A_ROW:
            self._errors_in_a_row = 0
        return is_due

    def has_failures(self, kind: Kind) -> bool:
        return kind != "reflection" and bool(self._failures)

    def last_error(self, kind: Kind) -> Exception | None:
        return next(reversed(self._failures.values())).error if self.has_failures(kind) else None

    def take_failures(self, *, only_if_refused: bool) -> list[str]:
        """Forget the failures that are not confirmed, and give their keys."""
        failures, self._failures = self._failures, {}
        is_refused = any(each.diagnosis.is_refusal for each in failures.values())
        return list(failures) if is_refused or not only_if_refused else []
