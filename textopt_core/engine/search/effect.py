"""Whether changing the texts has ever changed a score."""

from __future__ import annotations

from collections.abc import Iterable

from textopt_core.engine.calls.rollouts import Trial
from textopt_core.protocols.records import Outcome, Row

_ENOUGH_TO_TELL = 30


class Effect:
    """Compares each row's scores under different candidates, until two differ."""

    def __init__(self) -> None:
        self._first: dict[Row, tuple[int, float | None]] = {}
        self._ties = 0
        self._is_seen = False

    @property
    def is_absent(self) -> bool:
        return not self._is_seen and self._ties >= _ENOUGH_TO_TELL

    def observe(self, trials: Iterable[Trial], outcomes: Iterable[Outcome]) -> None:
        for (candidate, row, _), outcome in zip(trials, outcomes, strict=True):
            if self._is_seen:
                return
            if outcome.status != "lost":
                id, score = self._first.setdefault(row, (candidate.id, outcome.score))
                self._is_seen = score != outcome.score
                self._ties += id != candidate.id
