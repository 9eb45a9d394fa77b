"""What scores mean, learned from the scores seen."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from textopt_core.protocols.records import Outcome, Status


class Mark(NamedTuple):
    """An outcome without its texts, small enough to keep for every rollout of a run."""

    status: Status
    score: float | None
    objectives: Mapping[str, float]

    @classmethod
    def of(cls, outcome: Outcome) -> Mark:
        return cls(outcome.status, outcome.score, outcome.objectives)


Marked: TypeAlias = Mark | Outcome

# As shares of the span: a row without a score ranks just under the worst one with a score.
_UNDER_THE_FLOOR = {"lost": 0.0, "unscored": 0.001, "failed": 0.002}


class Scale:
    """The lowest and highest score: as declared, or else as seen so far."""

    def __init__(self, declared: tuple[float, float] | None) -> None:
        self.low, self.high = declared or (math.inf, -math.inf)
        self._first_two: set[float] = set()
        self._has_failures = False

    def see(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self._has_failures |= outcome.status == "failed"
            if len(self._first_two) < 2 and outcome.score is not None:
                self._first_two.add(outcome.score)
            if isinstance(outcome.score, bool):
                self.low, self.high = min(self.low, 0.0), max(self.high, 1.0)
            elif (score := outcome.score) is not None:
                self.low, self.high = min(self.low, score), max(self.high, score)

    @property
    def is_flat(self) -> bool:
        """Whether all scores are alike, which says nothing of how good that one score is."""
        return self.high <= self.low

    @property
    def is_stuck(self) -> bool:
        """Whether all rollouts scored alike and above the floor, where there is all to gain."""
        floor = 0 if self.is_flat else self.low
        is_alike = len(self._first_two) == 1 and not self._has_failures
        return is_alike and max(self._first_two) > floor

    @property
    def span(self) -> float:
        return 1.0 if self.is_flat else self.high - self.low

    def is_perfect(self, mark: Marked) -> bool:
        return mark.score is not None and not self.is_flat and mark.score >= self.high

    def worth(self, mark: Marked) -> float:
        """A number to rank by, such that failing on a row never beats being scored on it."""
        if mark.score is not None:
            return mark.score
        return self.low - _UNDER_THE_FLOOR[mark.status] * self.span

    def mean_worth(self, marks: Sequence[Marked]) -> float:
        return math.fsum(map(self.worth, marks)) / len(marks)

    def differences(self, challenger: Iterable[Marked], holder: Iterable[Marked]) -> list[float]:
        """How much better the challenger did on each row where the holder's call got through."""
        pairs = zip(challenger, holder, strict=True)
        return [self.worth(new) - self.worth(old) for new, old in pairs if old.status != "lost"]

    def beats(self, challenger: Iterable[Marked], holder: Iterable[Marked]) -> bool:
        """Whether the challenger did better in sum, by more than rounding."""
        return math.fsum(self.differences(challenger, holder)) > 1e-9 * self.span


def mean_score(marks: Iterable[Marked]) -> float | None:
    """The plain mean over the rows that have a score."""
    scores = [mark.score for mark in marks if mark.score is not None]
    return math.fsum(scores) / len(scores) if scores else None
