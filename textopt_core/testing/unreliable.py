"""Injects faults into a `ChatServer`'s replies, on a seeded schedule."""

from __future__ import annotations

import random
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from annotated_types import Interval

from textopt_core.testing.server import ChatRequest, Mishap, Refusal
from textopt_core.utils.options import check_values

# Hangs are left out: they need a client with a short time-out.
TRANSIENT_FAULTS: tuple[Refusal | Mishap, ...] = (
    Refusal(429, "slow down", retry_after=0.01),
    *(Refusal(status) for status in (0, 408, 500, 502, 503, 529)),
    *(Mishap.EMPTY, Mishap.CUT_OFF, Mishap.NO_CHOICES),
)
_BURST = 4
_MAX_FAULTS_PER_REQUEST = 3


class Unreliable:
    """Wraps a `ChatServer`'s `respond`, and answers about `share` of the requests with a fault.

    A 429 comes in a burst. No request fails more than three times, so retries always succeed.

    Attributes:
        served: How often each fault was served.
    """

    def __init__(
        self,
        respond: Callable[[ChatRequest], Any],
        *,
        share: float = 0.2,
        faults: Sequence[Refusal | Mishap] = TRANSIENT_FAULTS,
        seed: int = 0,
    ) -> None:
        check_values(Annotated[float, Interval(gt=0, le=1)], share=share)
        self.served: Counter[Refusal | Mishap] = Counter()
        self._respond, self._share, self._faults = respond, share, faults
        self._rng, self._lock = random.Random(seed), threading.Lock()
        self._schedule: list[Refusal | Mishap | None] = []
        self._failed: Counter[str] = Counter()

    def __call__(self, request: ChatRequest) -> Any:
        content = str(request.turns)
        with self._lock:
            if self._failed[content] < _MAX_FAULTS_PER_REQUEST and (fault := self._next()):
                self._failed[content] += 1
                self.served[fault] += 1
                return fault
        return self._respond(request)

    def _next(self) -> Refusal | Mishap | None:
        """Each stretch of the schedule has every fault once, in a random order."""
        if not self._schedule:
            runs: list[list[Refusal | Mishap | None]] = [
                [fault] * (_BURST if getattr(fault, "status", None) == 429 else 1)
                for fault in self._faults
            ]
            runs += [[None]] * round(sum(map(len, runs)) * (1 / self._share - 1))
            self._rng.shuffle(runs)
            self._schedule = [each for run in runs for each in run]
        return self._schedule.pop()
