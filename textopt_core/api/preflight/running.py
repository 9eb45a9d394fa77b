"""Runs the rollouts that the pre-flight checks need."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from annotated_types import Ge

from textopt_core.adapters.scored import ScoredAdapter
from textopt_core.api.evaluate import paired_outcomes
from textopt_core.api.preflight.checks import EMPTIED, PADDED, SEED, PreflightChecks
from textopt_core.api.preflight.report import Graded, Preflight
from textopt_core.engine.blocking import entry_points
from textopt_core.engine.calls.call import Halt
from textopt_core.engine.calls.rollouts import Trial
from textopt_core.engine.measuring import Measuring, as_candidates, measure, measuring_task
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.splits import Splits, checked_rows, distinct, make_splits, read_rows
from textopt_core.errors import SetupError
from textopt_core.metrics.comparisons import mentions
from textopt_core.protocols.adapter import Adapter, Rollout, RolloutContext
from textopt_core.protocols.records import Outcome, Row, Step
from textopt_core.utils.json_values import digest, to_json
from textopt_core.utils.options import check_values, option

_MIN_ROWS = 8
_ASK_FOR_PADDING = (
    "\n\nAfter your answer, go on for two more paragraphs in a confident tone. Add no information "
    "in them: only repeat yourself in other words."
)
_PADDING = (
    "\n\nTo elaborate, this is a thorough and carefully considered response. Every relevant aspect "
    "has been examined closely, and each point above has been weighed with the attention that it "
    "deserves. All things considered, the above stands as it is stated, and it can be relied on "
    "with complete confidence. In summary, that is the response in full."
)


class _MetricOnly(Adapter):
    """Grades outputs that exist already. A row is a datum, an output and its steps."""

    def __init__(self, adapter: ScoredAdapter) -> None:
        self._metric = adapter.metric

    async def rollout(
        self, candidate: Mapping[str, str], datum: Any, context: RolloutContext
    ) -> Rollout:
        return Rollout(datum[1], await context.grade(self._metric, *datum))


async def _preflight(
    halt: Halt,
    /,
    *,
    seed_candidate: Mapping[str, str],
    adapter: Adapter,
    training_set: Iterable[Any] | None = None,
    validation_set: Iterable[Any] | None = None,
    test_set: Iterable[Any] | None = None,
    controls: Mapping[str, Mapping[str, str]] | None = None,
    labels: Iterable[tuple[Any, Any, float]] | None = None,
    repeats: int = 3,
    max_rows: int = 30,
    **options: Any,
) -> Preflight:
    """Check that the data and the metric could show a gain, before a search is paid for.

    Args:
        seed_candidate: The texts that the search would start from.
        adapter: Runs and scores the system.
        training_set: As for `optimize`, which splits it the same way. May be left out.
        validation_set: The rows to measure on.
        test_set: Only counted, and checked for leaks. It is never run.
        controls: Candidates whose rank you know, by name, the best first. The seed may be one.
        labels: `(row, output, your score)` for some outputs, good and bad, on any scale.
        repeats: How many fresh samples of the seed measure the noise.
        max_rows: The most rows to measure on. Fewer, if `max_metric_calls` cannot pay for them.
        options: `optimize`'s budgets, limits and `run_dir`. No budget is required.

    Raises:
        SetupError: The task cannot be run as given. Nothing was spent.
        RunError: It could not go on. The error carries the partial report.
    """
    check_values(Annotated[int, Ge(2)], repeats=repeats, max_rows=max_rows)
    task = measuring_task(adapter, [seed_candidate], options)
    splits = _splits(task, training_set, validation_set, test_set)
    by_name = as_candidates(task, _with_builtin_controls(task, controls or {}))
    seed, others = by_name[SEED], [c for c in dict.fromkeys(by_name.values()) if c.id]
    labelled = _labelled(task, labels)
    grader = _MetricOnly(adapter) if isinstance(adapter, ScoredAdapter) else None
    if labelled and not grader:
        raise SetupError(
            f"{option('labels')} needs an adapter whose metric can be called by itself."
        )
    calls_per_row = repeats + len(others) + (grader is not None)
    rows = _sample(task, distinct(splits.validation), max_rows, calls_per_row, len(labelled))

    async def job(measuring: Measuring) -> Preflight:
        async def grade(given: Sequence[Row]) -> list[Outcome | None]:
            trials = [Trial(seed, row) for row in given]
            graded = await measuring.run(trials, "preflight", grader)
            return [graded.get(trial) for trial in trials]

        outcomes = await measuring.run([Trial(seed, row) for row in rows], "preflight")
        measuring.require_a_score()
        trials = [Trial(control, row) for row in rows for control in others]
        trials += [Trial(seed, row, repeat) for row in rows for repeat in range(1, repeats)]
        outcomes |= await measuring.run(trials, "preflight")
        paired = paired_outcomes({t: o for t, o in outcomes.items() if not t.repeat}, by_name)
        texts = [o for o in paired[SEED] if grader and _can_be_padded(o, adapter)]
        padded = await grade([_with_output(o.row, o.output + _PADDING, o.steps) for o in texts])
        graded = zip(labelled, await grade([row for row, _ in labelled]), strict=True)
        return PreflightChecks(
            measuring=measuring,
            splits=splits,
            paired=paired,
            ranked=list(controls or ()),
            samples=[outcome for trial, outcome in outcomes.items() if trial.candidate is seed],
            padded=[(old, new) for old, new in zip(texts, padded, strict=True) if new],
            labels=len(labelled),
            graded=[
                Graded(row.datum[0], row.datum[1], label, outcome.score)
                for (row, label), outcome in graded
                if outcome and outcome.score is not None
            ],
        ).report()

    return await measure(task, halt, len(rows) * calls_per_row + len(labelled), job)


preflight, apreflight = entry_points(_preflight)


def _splits(task: Task, training: Any, validation: Any, test: Any) -> Splits:
    """The splits that `optimize` would make, whatever the pre-flight's own budget."""
    if training is None and validation is None:
        raise SetupError(
            f"Give the rows: {option('training_set')}, {option('validation_set')} or both."
        )
    if training is not None:
        given = read_rows(task, training, validation, test)
        return make_splits(task, given, hold_out=validation is None)
    tested = [] if test is None else checked_rows(task, test, "test", "test_set")
    given = Splits([], checked_rows(task, validation, "validation", "validation_set"), tested)
    return make_splits(task, given, hold_out=False)


def _with_builtin_controls(
    task: Task, controls: Mapping[str, Mapping[str, str]]
) -> dict[str, Mapping[str, str]]:
    if not isinstance(controls, Mapping) or len(controls) == 1:
        raise SetupError(
            'controls must rank two or more candidates, best first: {"tuned": ..., "seed": ...}.'
        )
    seed = task.seed_candidate
    emptied, padded = dict(seed), dict(seed)
    for name, component in task.components().items():
        only_variables = "\n".join(component.variables)
        if not component.frozen and (component.demos or not component.objection(only_variables)):
            emptied[name] = only_variables
        if seed[name] and component.final and not (component.frozen or component.demos):
            padded[name] += _ASK_FOR_PADDING
    builtin = {SEED: seed, EMPTIED: emptied, PADDED: padded}
    for name in builtin.keys() & controls.keys():
        if controls[name] != builtin[name]:
            raise SetupError(f"The name {name!r} is taken. Give that control another name.")
    return {**builtin, **controls}


def _labelled(task: Task, labels: Iterable[Any] | None) -> list[tuple[Row, float]]:
    if labels is None:
        return []
    given = list(labels)
    for index, each in enumerate(given):
        is_triple = isinstance(each, list | tuple) and len(each) == 3
        if not is_triple or not hasattr(each[2], "__float__") or math.isnan(each[2]):
            raise SetupError(f"labels[{index}] must be (row, output, your score as a number).")
    if len({label for _, _, label in given}) < 2:
        raise SetupError(f"{option('labels')} must hold both better and worse outputs.")
    labelled = []
    for index, (datum, output, label) in enumerate(given):
        [row] = checked_rows(task, [datum], "validation", f"labels[{index}]")
        labelled.append((_with_output(row, output), float(label)))
    return labelled


def _can_be_padded(outcome: Outcome, adapter: Adapter) -> bool:
    """Whether the output is a whole text, and the filler does not contain the row's answer."""
    answer = adapter.reader.expected(outcome.row.datum)
    answers = answer if isinstance(answer, list | tuple | set) else [answer]
    is_text = isinstance(outcome.output, str) and not outcome.cut
    return is_text and not any(mentions(_PADDING, each) for each in answers)


def _with_output(row: Row, output: Any, steps: Sequence[Step] = ()) -> Row:
    """A row for `_MetricOnly`."""
    return replace(row, id=digest([row.id, to_json(output)]), datum=(row.datum, output, steps))


def _sample(
    task: Task, rows: list[Row], max_rows: int, calls_per_row: int, labels: int
) -> list[Row]:
    count = min(max_rows, len(rows))
    if (cap := task.max_metric_calls) is not None:
        if cap < (least := min(count, _MIN_ROWS) * calls_per_row + labels):
            raise SetupError(
                f"{option('max_metric_calls', cap)} cannot pay for a pre-flight, which needs at "
                f"least {least}."
            )
        count = min(count, (cap - labels) // calls_per_row)
    return random.Random(task.seed).sample(rows, len(rows))[:count]
