"""What scores mean, learned from the scores seen."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from textopt_core.protocols.records import Outcome, Status


class RowScore(NamedTuple):
    """An outcome without its texts, small enough to keep for every rollout of a run."""

    status: Status
    score: float | None
    objectives: Mapping[str, float]

    @classmethod
    def of(cls, outcome: Outcome) -> RowScore:
        return cls(outcome.status, outcome.score, outcome.objectives)


RowResult: TypeAlias = RowScore | Outcome

# As shares of the span: a row without a score ranks just under the worst one with a score.
_UNDER_THE_FLOOR = {"lost": 0.0, "unscored": 0.001, "failed": 0.002}


def is_missing(mark: RowResult) -> bool:
    """Whether nothing is known of how the system did. A row on which it failed is not missing."""
    return mark.status in ("unscored", "lost")


class Scale:
    """The lowest and highest score: as declared, or else as seen so far."""

    def __init__(self, declared: tuple[float, float] | None) -> None:
        self.low, self.high = declared or (math.inf, -math.inf)
        self._is_declared = declared is not None
        self._first_two: set[float] = set()
        self._has_failures = self._has_gaps = False

    def observe(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self._has_failures |= outcome.status == "failed"
            self._has_gaps |= outcome.score is None
            if len(self._first_two) < 2 and outcome.score is not None:
                self._first_two.add(outcome.score)
            if isinstance(outcome.score, bool):
                self.low, self.high = min(self.low, 0.0), max(self.high, 1.0)
            elif (score := outcome.score) is not None:
                self.low, self.high = min(self.low, score), max(self.high, score)

    @property
    def is_constant(self) -> bool:
        """Whether all scores are alike, which says nothing of how good that one score is."""
        return self.high <= self.low

    @property
    def has_no_signal(self) -> bool:
        """Whether all rollouts scored alike and above the floor, where there is all to gain."""
        floor = 0 if self.is_constant else self.low
        is_alike = len(self._first_two) == 1 and not self._has_failures
        return is_alike and max(self._first_two) > floor

    @property
    def span(self) -> float:
        return 1.0 if self.is_constant else self.high - self.low

    @property
    def floor(self) -> float:
        """What a row without a score counts as: the declared lowest score, or else at most zero."""
        return self.low if self._is_declared else min(self.low, 0.0)

    @property
    def has_known_floor(self) -> bool:
        """An undeclared scale with negative scores may go lower than any score seen."""
        return self._is_declared or self.low >= 0

    @property
    def plausible_range(self) -> tuple[float, float]:
        """The scores that an unseen row could get.

        A rare collapse is often in none of the rows seen. So an undeclared range reaches towards
        zero, by up to its own width.
        """
        if self.is_constant:
            return self.floor, max(self.high, 1.0)
        if self._is_declared:
            return self.low, self.high
        low = self.floor if self._has_gaps else max(self.floor, self.low - self.span)
        return low, min(max(self.high, 0.0), self.high + self.span)

    def is_perfect(self, mark: RowResult) -> bool:
        return mark.score is not None and not self.is_constant and mark.score >= self.high

    def is_good(self, mark: RowResult, min_score: float | None) -> bool:
        """Whether a rollout may serve as an example. By default it must score in the upper half."""
        if mark.score is None:
            return False
        if min_score is not None:
            return mark.score >= min_score
        return mark.score > (0 if self.is_constant else (self.low + self.high) / 2)

    def value(self, mark: RowResult) -> float:
        """What a row adds to a figure."""
        return self.floor if mark.score is None else mark.score

    def figure(self, marks: Sequence[RowResult]) -> float:
        """The figure over exactly these rows. `Figures` decides which rows count."""
        return math.fsum(map(self.value, marks)) / len(marks)

    def rank_value(self, mark: RowResult) -> float:
        """The value to rank by, such that failing on a row never ties with being scored on it."""
        if mark.score is not None:
            return mark.score
        return self.floor - _UNDER_THE_FLOOR[mark.status] * self.span

    def mean_rank_value(self, marks: Sequence[RowResult]) -> float:
        return math.fsum(map(self.rank_value, marks)) / len(marks)

    def differences(
        self, challenger: Iterable[RowResult], holder: Iterable[RowResult]
    ) -> list[float]:
        """How much better the challenger did on each row where the holder's score is not missing.

        This is the worst case of `Figures`, so a challenger wins here if it shows a gain there.
        """
        return [
            0.0
            if new.score is None and old.score is None
            else self.rank_value(new) - self.rank_value(old)
            for new, old in zip(challenger, holder, strict=True)
            if not is_missing(old)
        ]

    def is_lead(self, differences: Iterable[float]) -> bool:
        """Whether the differences are above zero in sum, by more than rounding."""
        return math.fsum(differences) > 1e-9 * self.span

    def beats(self, challenger: Iterable[RowResult], holder: Iterable[RowResult]) -> bool:
        return self.is_lead(self.differences(challenger, holder))
