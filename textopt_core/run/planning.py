"""Checks a search and settles its splits, before any spend."""

from __future__ import annotations

from collections.abc import Mapping

from textopt_core.engine.money.enforcement import check_dollars_can_be_counted
from textopt_core.engine.search.optimizer import Optimizer
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.plan import (
    Outline,
    Plan,
    check_same_task,
    describe,
    system_fingerprint,
)
from textopt_core.engine.task.splits import Splits, make_splits, read_rows, restore_splits
from textopt_core.errors import SetupError
from textopt_core.utils.json_values import Json, digest


def make_plan(task: Task, stored: Mapping[str, Json]) -> Plan:
    """Check a task. `stored` is what its run folder holds, if it is being resumed."""
    optimizer = task.optimizer
    if not isinstance(optimizer, Optimizer):
        raise SetupError(f"optimizer must be an instance, like GepaOptimizer(), not {optimizer!r}.")
    components = task.components()
    given = read_rows(task)
    fingerprint = _fingerprint(task, given)
    check_same_task(fingerprint, stored)
    if "splits" in stored:
        splits = restore_splits(task, given, stored["splits"])
    else:
        splits = make_splits(task, given)
    editable = {name: each for name, each in components.items() if not each.frozen}
    if not editable:
        raise SetupError("Every component is frozen, so there is nothing to optimize.")
    outline = Outline(
        len(splits.training),
        len(splits.validation),
        tuple(name for name, each in editable.items() if not each.demos),
        tuple(name for name, each in editable.items() if each.demos),
        task.can_reflect,
    )
    least = optimizer.least_budget(outline)
    if task.max_metric_calls is not None and task.max_metric_calls < least:
        raise SetupError(
            f"max_metric_calls={task.max_metric_calls} cannot pay for one proposal: with "
            f"{outline.validation_rows} validation rows, {type(optimizer).__name__} needs at least "
            f"{least}. Raise it, or pass a smaller validation_set."
        )
    check_dollars_can_be_counted(task)
    return Plan(task, optimizer, components, splits, outline, fingerprint)


def _fingerprint(task: Task, given: Splits) -> dict[str, str]:
    parts = {
        "seed_candidate": task.seed_candidate,
        "training_set": [row.id for row in given.training],
        "validation_set": [row.id for row in given.validation] or task.validation_set,
        "group_by": describe(task.group_by),
        "seed": task.seed,
        "optimizer": describe(task.optimizer),
    }
    return {name: digest(part) for name, part in parts.items()} | system_fingerprint(task)
