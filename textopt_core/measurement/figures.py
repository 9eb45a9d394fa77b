"""Aggregates row scores into the scores that rank candidates, are reported, and gate a build.

A row on which the system failed counts as the lowest score. A row whose score is missing, because
the metric gave none or the provider could not be reached, is left out for every candidate that is
compared.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

from textopt_core.measurement.scale import RowResult, Scale, is_missing
from textopt_core.measurement.statistics import paired_gain
from textopt_core.protocols.records import Outcome, Row
from textopt_core.protocols.result import Gain, RunWarning

M = TypeVar("M", bound=RowResult)
Groups: TypeAlias = Mapping[str, Hashable]
"""The group of each row, by its id. The rows of one group count as one sample."""


def figure(results: Sequence[RowResult], scale: Scale) -> float | None:
    """The aggregate score of one candidate that is not compared with another."""
    return Figures([results], scale).scores[0]


def lower_bound(results: Sequence[RowResult], scale: Scale) -> float | None:
    """The aggregate score if every row without a score gets the lowest one, if that is known."""
    # A figure such as precision may be higher with a row that has no score than with a wrong one.
    has_floor = scale.has_known_floor and not scale.objective
    is_known = has_floor or all(result.score is not None for result in results)
    return scale.figure(results) if results and is_known else None


def row_scores(rows: Iterable[Row], results: Iterable[RowResult], scale: Scale) -> dict[str, float]:
    """Each row's mean score by its id, so that runs can be compared on the rows they share."""
    by_row = defaultdict(list)
    for row, result in zip(rows, results, strict=False):
        if result.status != "lost":
            by_row[row.id].append(result)
    return {id: math.fsum(map(scale.value, each)) / len(each) for id, each in by_row.items()}


class Figures(Generic[M]):
    """The aggregate scores of several candidates over the same rows. The first is the baseline.

    Rows with a missing score are normally left out for all. If a candidate would beat the baseline
    only because of that, all rows that the baseline has are counted instead, and a missing score
    counts as the lowest.

    Args:
        outcomes: Each candidate's outcomes, on the same rows in the same order.

    Attributes:
        counted: Each candidate's outcomes on the rows that count. Empty if it has only missing
            scores.
        scores: Each candidate's aggregate score.
    """

    def __init__(self, outcomes: Sequence[Sequence[M]], scale: Scale) -> None:
        self._scale = scale
        outcomes = [() if all(map(is_missing, own)) else own for own in outcomes]
        measured = [own for own in outcomes if own]
        self._shared = _without_missing(outcomes, measured)
        self._worst_case = _without_missing(outcomes, measured[:1])
        is_misleading = not any(self._shared) or any(
            self._beats_baseline(self._shared, index)
            and not self._beats_baseline(self._worst_case, index)
            for index in range(1, len(outcomes))
        )
        self.counted = self._worst_case if is_misleading else self._shared
        self.scores = [scale.figure(own) if own else None for own in self.counted]

    def gain(self: Figures[Outcome], index: int, groups: Groups) -> Gain | None:
        """A candidate's paired gain over the baseline.

        The interval covers both ways of counting its missing scores, so that they cannot make a
        difference significant in either direction.
        """
        if not (self.counted[0] and self.counted[index]):
            return None
        gain = self._paired(self.counted, index, groups)
        if len(self._shared[0]) == len(self._worst_case[0]):
            return gain
        worst = self._paired(self._worst_case, index, groups)
        low, high = self._scale.plausible_range
        shared = self._paired(self._shared, index, groups).high if self._shared[0] else high - low
        return Gain(gain, min(gain.low, worst.low), max(gain.high, shared), gain.rows)

    def interval(self: Figures[Outcome], index: int, groups: Groups) -> tuple[float, float] | None:
        """The 95% interval of a score, with a pseudo-observation at each end of the scale."""
        if not (outcomes := self.counted[index]):
            return None
        if objective := self._scale.objective:
            return objective.interval(outcomes, None, [groups[each.row.id] for each in outcomes])
        low, high = self._scale.plausible_range
        middle = (low + high) / 2
        offsets = [self._scale.value(each) - middle for each in outcomes]
        gain = paired_gain(offsets, high - middle, [groups[each.row.id] for each in outcomes])
        return max(low, middle + gain.low), min(high, middle + gain.high)

    def objectives(self, index: int) -> dict[str, float]:
        """The mean of each objective, over the rows on which no other candidate lacks it."""
        names = [{name for result in own for name in result.objectives} for own in self.counted]
        values = defaultdict(list)
        for position, result in enumerate(self.counted[index]):
            for name, value in result.objectives.items():
                others = zip(self.counted, names, strict=True)
                if all(
                    name in own[position].objectives
                    for own, its_names in others
                    if name in its_names
                ):
                    values[name].append(value)
        return {name: math.fsum(each) / len(each) for name, each in values.items()}

    def differences(self, index: int) -> list[float]:
        """How much better than the baseline a candidate did on each row that counts."""
        return self._differences(self.counted, index)

    def _differences(self, outcomes: list[list[M]], index: int) -> list[float]:
        pairs = zip(outcomes[0], outcomes[index], strict=False)  # either may be empty
        return [self._scale.value(new) - self._scale.value(old) for old, new in pairs]

    def _beats_baseline(self, outcomes: list[list[M]], index: int) -> bool:
        scale, old, new = self._scale, outcomes[0], outcomes[index]
        if scale.objective and old and new:
            return scale.is_lead([scale.figure(new) - scale.figure(old)])
        return scale.is_lead(self._differences(outcomes, index))

    def _paired(
        self: Figures[Outcome], outcomes: list[list[Outcome]], index: int, groups: Groups
    ) -> Gain:
        rows, (low, high) = [each.row for each in outcomes[0]], self._scale.plausible_range
        clusters, old, new = [groups[row.id] for row in rows], outcomes[0], outcomes[index]
        if objective := self._scale.objective:
            value = objective(new) - objective(old)
            return Gain(value, *objective.interval(new, old, clusters), len(set(rows)))
        gain = paired_gain(self._differences(outcomes, index), high - low, clusters)
        return Gain(gain, gain.low, gain.high, len(set(rows)))


def _without_missing(
    outcomes: Sequence[Sequence[M]], among: Sequence[Sequence[M]]
) -> list[list[M]]:
    """The outcomes without the rows on which any of `among` has a missing score."""
    missing = {
        position for own in among for position, result in enumerate(own) if is_missing(result)
    }
    return [
        [result for position, result in enumerate(own) if position not in missing]
        for own in outcomes
    ]


def coverage(results: Sequence[RowResult], who: str, split: str) -> Iterator[RunWarning]:
    """A warning that counts the rows without a score, by cause, if there are any."""
    words = {
        "failed": "the system raised on {} (counted as the lowest score)",
        "unscored": "the metric gave no score on {}",
        "lost": "the provider could not be reached for {}",
    }
    counts = Counter[str](result.status for result in results)
    if missing := [text.format(counts[status]) for status, text in words.items() if counts[status]]:
        yield RunWarning(
            "unmeasured_rows",
            f"The {who} was scored on {counts['scored']} of {len(results)} {split} rows: "
            f"{', '.join(missing)}.",
        )
