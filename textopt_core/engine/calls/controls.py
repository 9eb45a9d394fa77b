"""Decides when to make a control call (a canary): a repeat of a call that has worked before.

An exception does not say whether the row and the candidate caused it, or an outage. If a call that
starts after the failure succeeds, there was no outage. If a control call fails too, there is one.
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

# A single control call could fail by chance.
CONTROL_CALLS = 3
# A server's refusals are checked sooner than errors in the user's code.
_REFUSALS_IN_A_ROW = 3
_ERRORS_IN_A_ROW = 5


class _Failure(NamedTuple):
    """`sequence` numbers the latest attempt that had started by the time of the failure."""

    sequence: int
    error: Exception
    diagnosis: Diagnosis


def may_be_outage(call: Call, error: Exception) -> bool:
    """Any failure may be an outage, except an error in parsing a model's answer."""
    return not (call.meter and diagnose(error).is_about_data)


class Controls:
    """Keeps the latest calls that worked, and the rollouts that have failed since.

    Attributes:
        worked: The calls that can serve as controls, by kind, oldest first.
        lock: Held during a check, so that failures at the same time share one.
    """

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        rollouts: deque[Call] = deque(maxlen=CONTROL_CALLS)
        self.worked = {"rollout": rollouts, "test": rollouts, "reflection": deque(maxlen=1)}
        self._failures: dict[str, _Failure] = {}
        self._errors_in_a_row = 0
        self._uncounted: dict[str, _Failure | None] = {}  # results not yet returned in a batch

    def record(self, call: Call, body: Json, last_sequence: int) -> None:
        """Record a call whose result has just been stored."""
        if call.error and may_be_outage(call, call.error):
            self._failures[call.key] = _Failure(last_sequence, call.error, diagnose(call.error))
        elif not call.error:
            self.offer(call, body)
            self.confirm(call)
        if call.kind != "reflection":
            self._uncounted[call.key] = self._failures.get(call.key)

    def offer(self, call: Call, body: Json) -> None:
        """Keep a call as a control if it worked. After a resume, it comes from the journal."""
        if body.get("status") == "scored" or body.get("text"):
            self.worked[call.kind].append(call)

    def confirm(self, success: Call) -> None:
        """Accept the failures from before this call started: they were no outage."""
        if self._failures and success.kind != "reflection":
            self._failures = {
                k: f for k, f in self._failures.items() if f.sequence >= success.sequence
            }

    def is_due(self, call: Call, max_denied: int) -> bool:
        """Whether a call that has just ended needs a check at once.

        If no call has worked yet, a check ends the run, so it waits for `max_denied` denials.
        """
        if (failure := self._failures.get(call.key)) is None:
            return False
        found = [each.diagnosis for each in self._failures.values()]
        if not self.worked[call.kind]:
            return sum(each.is_denial for each in found) >= max_denied
        refusals = sum(each.is_refusal for each in found)
        return failure.diagnosis.fault is Fault.TRANSIENT or refusals >= _REFUSALS_IN_A_ROW

    def is_due_after(self, batch: Sequence[Call]) -> bool:
        """Whether a batch needs a check before it returns. Errors count in the batch's order."""
        last = None
        for call in batch:
            if call.key in self._uncounted:
                last = self._uncounted.pop(call.key)
                self._errors_in_a_row = self._errors_in_a_row + 1 if last else 0
        if last is None or not self.worked["rollout"]:
            return False
        if is_due := last.diagnosis.is_refusal or self._errors_in_a_row >= _ERRORS_IN_A_ROW:
            self._errors_in_a_row = 0
        return is_due

    def has_failures(self, kind: Kind) -> bool:
        return kind != "reflection" and bool(self._failures)

    def last_error(self, kind: Kind) -> Exception | None:
        return next(reversed(self._failures.values())).error if self.has_failures(kind) else None

    def take_failures(self, *, only_if_refused: bool) -> list[str]:
        """Forget the failures that are not confirmed, and return their keys."""
        failures, self._failures = self._failures, {}
        is_refused = any(each.diagnosis.is_refusal for each in failures.values())
        return list(failures) if is_refused or not only_if_refused else []
