"""Turns outcomes into the figures that rank candidates, are reported, and gate a build.

A row on which the system failed counts as the lowest score. A row whose score is missing, because
the metric gave none or the provider was lost, is left out for every candidate that is compared.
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


def figure(marks: Sequence[RowResult], scale: Scale) -> float | None:
    """One candidate's figure, when it is shown beside no other."""
    return Figures([marks], scale).scores[0]


def lower_bound(marks: Sequence[RowResult], scale: Scale) -> float | None:
    """The least that the figure can be, whatever the rows without a score would have got."""
    is_known = scale.has_known_floor or all(mark.score is not None for mark in marks)
    return scale.figure(marks) if marks and is_known else None


def row_scores(rows: Iterable[Row], marks: Iterable[RowResult], scale: Scale) -> dict[str, float]:
    """Each row's mean by its id, with which runs can be set side by side on the rows they share."""
    by_row = defaultdict(list)
    for row, mark in zip(rows, marks, strict=False):
        if mark.status != "lost":
            by_row[row.id].append(mark)
    return {id: scale.figure(each) for id, each in by_row.items()}


class Figures(Generic[M]):
    """The figures of several candidates over the same rows. The first is the baseline.

    If leaving out the missing scores would be all that puts a candidate ahead of the baseline,
    the rows are instead those that the baseline has, and a missing score counts as the lowest.

    Args:
        sweeps: Each candidate's outcomes, on the same rows in the same order.

    Attributes:
        counted: Each candidate's outcomes on the rows that count. Empty if it has only missing
            scores.
        scores: Each candidate's figure.
    """

    def __init__(self, sweeps: Sequence[Sequence[M]], scale: Scale) -> None:
        self._scale = scale
        sweeps = [() if all(map(is_missing, sweep)) else sweep for sweep in sweeps]
        measured = [sweep for sweep in sweeps if sweep]
        self._shared = _without_missing(sweeps, measured)
        self._worst_case = _without_missing(sweeps, measured[:1])
        is_misleading = not any(self._shared) or any(
            self._leads(self._shared, index) and not self._leads(self._worst_case, index)
            for index in range(1, len(sweeps))
        )
        self.counted = self._worst_case if is_misleading else self._shared
        self.scores = [scale.figure(sweep) if sweep else None for sweep in self.counted]

    def gain(self: Figures[Outcome], index: int, groups: Groups) -> Gain | None:
        """A candidate's lead over the baseline.

        The interval covers both ways to count its missing scores, so that they can show it to be
        neither better nor worse.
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
        """A figure's 95% interval, for which one imagined row joins at each end of the scale."""
        if not (outcomes := self.counted[index]):
            return None
        low, high = self._scale.plausible_range
        middle = (low + high) / 2
        leads = [self._scale.value(each) - middle for each in outcomes]
        gain = paired_gain(leads, high - middle, [groups[each.row.id] for each in outcomes])
        return max(low, middle + gain.low), min(high, middle + gain.high)

    def objectives(self, index: int) -> dict[str, float]:
        """The mean of each objective, over the rows on which no other candidate lacks it."""
        names = [{name for mark in sweep for name in mark.objectives} for sweep in self.counted]
        values = defaultdict(list)
        for place, mark in enumerate(self.counted[index]):
            for name, value in mark.objectives.items():
                rivals = zip(self.counted, names, strict=True)
                if all(name in sweep[place].objectives for sweep, own in rivals if name in own):
                    values[name].append(value)
        return {name: math.fsum(each) / len(each) for name, each in values.items()}

    def differences(self, index: int) -> list[float]:
        """How much better than the baseline a candidate did on each row that counts."""
        return self._differences(self.counted, index)

    def _differences(self, sweeps: list[list[M]], index: int) -> list[float]:
        pairs = zip(sweeps[0], sweeps[index], strict=False)  # either may be empty
        return [self._scale.value(new) - self._scale.value(old) for old, new in pairs]

    def _leads(self, sweeps: list[list[M]], index: int) -> bool:
        return self._scale.is_lead(self._differences(sweeps, index))

    def _paired(
        self: Figures[Outcome], sweeps: list[list[Outcome]], index: int, groups: Groups
    ) -> Gain:
        rows, (low, high) = [each.row for each in sweeps[0]], self._scale.plausible_range
        differences = self._differences(sweeps, index)
        gain = paired_gain(differences, high - low, [groups[row.id] for row in rows])
        return Gain(gain, gain.low, gain.high, len(set(rows)))


def _without_missing(sweeps: Sequence[Sequence[M]], among: Sequence[Sequence[M]]) -> list[list[M]]:
    """The sweeps, less each row on which one of `among` has a missing score."""
    gaps = {place for sweep in among for place, mark in enumerate(sweep) if is_missing(mark)}
    return [[mark for place, mark in enumerate(sweep) if place not in gaps] for sweep in sweeps]


def coverage(marks: Sequence[RowResult], who: str, split: str) -> Iterator[RunWarning]:
    """Say which rows have no score of their own, and how a figure counts them."""
    words = {
        "failed": "the system raised on {} (counted as the lowest score)",
        "unscored": "the metric gave no score on {}",
        "lost": "the provider could not be reached for {}",
    }
    counts = Counter[str](mark.status for mark in marks)
    if gaps := [text.format(counts[status]) for status, text in words.items() if counts[status]]:
        yield RunWarning(
            "unmeasured_rows",
            f"The {who} was scored on {counts['scored']} of {len(marks)} {split} rows: "
            f"{', '.join(gaps)}.",
        )
