"""LangSmith evaluators as metrics."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from langsmith import uuid7
from langsmith.evaluation import EvaluationResult, RunEvaluator, run_evaluator
from langsmith.schemas import Example, Run

from textopt_common.datasets import DatasetRow, as_fields
from textopt_common.scorers import NamedScore, score_of, scorer_value
from textopt_core import Score, SetupError, WeightedMetric
from textopt_core.integration import RowReader, as_async, as_text, models_of, name_of
from textopt_langsmith.datasets import SERVICE


def as_metric(
    *evaluators: Any,
    weights: Sequence[float] | Mapping[str, float] | None = None,
    output_key: str = "output",
) -> EvaluatorMetric | WeightedMetric:
    """Adapt what `langsmith.evaluate` takes as `evaluators`. Each result's key is an objective.

    Args:
        evaluators: Functions or `RunEvaluator` objects, or one list of them.
        weights: One for each evaluator, or a mapping from their names.
        output_key: Where an evaluator finds, in `outputs`, an output that is not a dict.
    """
    given = [e for each in evaluators for e in (each if isinstance(each, list | tuple) else [each])]
    metrics = [EvaluatorMetric(each, output_key, RowReader()) for each in given]
    return metrics[0] if len(metrics) == 1 and weights is None else WeightedMetric(metrics, weights)


class EvaluatorMetric:
    """Calls an evaluator with one rollout, in the form of a LangSmith run and example."""

    def __init__(self, evaluator: Any, output_key: str, reader: RowReader) -> None:
        self._given, self._output_key, self._reader = evaluator, output_key, reader
        self.models = models_of(evaluator) or ()
        if isinstance(evaluator, type):
            evaluator = evaluator()
        self.__name__ = getattr(evaluator, "__name__", None) or name_of(evaluator)
        if not isinstance(evaluator, RunEvaluator):
            try:
                evaluator = run_evaluator(evaluator)
            except (TypeError, ValueError) as error:
                raise SetupError(
                    f"{self.__name__} is not a LangSmith evaluator: {error}"
                ) from error
        # The inherited aevaluate_run uses a thread in which record_usage would reach no run.
        has_own = type(evaluator).aevaluate_run is not RunEvaluator.aevaluate_run
        is_async = getattr(evaluator, "is_async", has_own)
        self._evaluate = as_async(evaluator.aevaluate_run if is_async else evaluator.evaluate_run)

    def bind(self, reader: RowReader) -> EvaluatorMetric:
        return EvaluatorMetric(self._given, self._output_key, reader)

    async def __call__(self, datum: Any, output: Any) -> Score:
        answer, expected = scorer_value(output), scorer_value(self._reader.expected(datum))
        inputs = as_fields(scorer_value(self._reader.input(datum)), "input")
        reference = None if expected is None else as_fields(expected, self._reader.field)
        if isinstance(datum, DatasetRow) and datum.source and datum.source.service == SERVICE:
            reference = datum.reference
        example = Example(
            id=uuid.uuid4(),
            inputs=inputs,
            outputs=reference,
            metadata=getattr(datum, "metadata", None) if isinstance(datum, dict) else None,
        )
        run = Run(
            id=uuid7(),
            name="rollout",
            run_type="chain",
            start_time=datetime.now(UTC),
            inputs=inputs,
            outputs=dict(output)
            if isinstance(output, dict)
            else as_fields(answer, self._output_key),
            reference_example_id=example.id,
        )
        returned = await self._evaluate(run, example)
        results = returned.get("results", [returned]) if isinstance(returned, dict) else [returned]
        results = [EvaluationResult(**r) if isinstance(r, dict) else r for r in results]
        score = score_of(map(_named_score, results), answer, expected)
        if score.value is None and any(result.value for result in results):
            return Score(
                None,
                f"The evaluator {self.__name__} gave a category ({score.feedback}) and no score. "
                'Have it return a number or a bool as "score".',
            )
        return score


def _named_score(result: EvaluationResult) -> NamedScore:
    """A categorical result has no score, so its value becomes feedback."""
    if result.score is None and isinstance(result.value, int | float):
        return NamedScore(result.key, result.value, result.comment)
    words = [as_text(each) for each in (result.value, result.comment) if each]
    return NamedScore(result.key, result.score, ": ".join(words) or None)
