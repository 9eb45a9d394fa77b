"""Scores rows that accept several answers, as the `ideal` list of OpenAI evals does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from textopt_core import Score
from textopt_core.integration import ACCEPTED, Metric, RowReader, as_score


class AnyAnswer:
    """A metric's best score over the row's accepted answers."""

    def __init__(self, score: Any, reader: RowReader | None = None) -> None:
        self._score, self._reader = score, reader or RowReader()
        self._metric = Metric(score, self._reader)
        self.__name__, self.models = self._metric.name, self._metric.models
        self.score_range = self._metric.score_range

    def bind(self, reader: RowReader) -> AnyAnswer:
        return AnyAnswer(self._score, reader)

    def can_grade(self, datum: Mapping[str, Any]) -> bool:
        return any(map(self._metric.can_grade, self._rows(datum)))

    def check_row(self, datum: Mapping[str, Any]) -> None:
        for row in self._rows(datum):
            self._metric.check_row(row)

    async def __call__(self, datum: Mapping[str, Any], output: Any) -> Score:
        scores = [as_score(await self._metric(row, output)) for row in self._rows(datum)]
        measured = [each for each in scores if each.value is not None]
        return max(measured, key=lambda each: each.value or 0, default=scores[0])

    def _rows(self, datum: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        answers = datum.get(ACCEPTED, ())
        return [{**datum, self._reader.field: answer} for answer in answers] or [datum]
