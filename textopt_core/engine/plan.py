"""Everything that is settled, or refused, before any spend."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from textopt_core.engine.journal import Journal
from textopt_core.engine.optimizer import Optimizer, Outline
from textopt_core.engine.pricing import Pricing
from textopt_core.engine.sdk_use import uses_an_sdk
from textopt_core.engine.splits import Splits, make_splits, read_rows, restore_splits
from textopt_core.engine.system_identity import system_identity
from textopt_core.engine.task import Task
from textopt_core.protocols.adapter import Component
from textopt_core.protocols.calling import name_of
from textopt_core.protocols.errors import SetupError
from textopt_core.protocols.plain import Json, Plain, digest
from textopt_core.protocols.usage import Model, models_of

_CHANGES_SHOWN = 5


@dataclass(frozen=True)
class Plan:
    """A task that has passed every check."""

    task: Task
    optimizer: Optimizer
    components: dict[str, Component]
    splits: Splits
    outline: Outline
    fingerprint: dict[str, str]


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


def check_same_task(fingerprint: Mapping[str, str], stored: Mapping[str, Json]) -> None:
    """Refuse a run folder that belongs to another task."""
    before = stored.get("fingerprint", fingerprint)
    if changed := [part for part, value in fingerprint.items() if before.get(part) != value]:
        raise SetupError(
            f"run_dir holds a run of another task. What changed: {', '.join(changed)}. "
            "Undo that to resume it, or name a new run_dir."
        )


def check_same_system(task: Task, journal: Journal) -> None:
    """Refuse stored scores of other code or another endpoint, and store which system this is."""
    system = system_identity(task.adapter, task.seed_candidate)
    before = journal.facts.get("system", system)
    changed = sorted({name for name, _ in system.items() ^ before.items()})
    if changed and journal.totals.calls["rollout"] and not task.same_system:
        more = f" and {len(changed) - _CHANGES_SHOWN} more" * (len(changed) > _CHANGES_SHOWN)
        raise SetupError(
            "run_dir holds the scores of another system. What changed: "
            f"{', '.join(changed[:_CHANGES_SHOWN])}{more}. Name a new run_dir or, if the system "
            "still answers and is scored as it was, pass same_system=True."
        )
    journal.put(system=system)


def describe(setting: Any) -> Json:
    """A setting as plain data that is the same in every process."""
    if inspect.isroutine(setting) or inspect.isclass(setting):
        return name_of(setting)
    if isinstance(setting, list | tuple):
        return [describe(each) for each in setting]
    if isinstance(setting, Mapping):
        return {str(name): describe(value) for name, value in setting.items()}
    if isinstance(setting, Model):
        return [setting.name, describe(setting.settings)]
    if isinstance(setting, Optimizer) or hasattr(setting, "__dataclass_fields__"):
        names = getattr(setting, "__dataclass_fields__", None) or vars(setting)
        public = {name: getattr(setting, name) for name in names if not name.startswith("_")}
        if isinstance(setting, Optimizer):  # another cap is no other task
            public |= {name: getattr(type(setting), name, None) for name in setting.caps}
        return [type(setting).__name__, describe(public)]
    return name_of(setting) if callable(setting) else Plain()(setting)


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


def system_fingerprint(task: Task) -> dict[str, str]:
    """What, besides the texts and the row, decides the result of a rollout."""
    parts = {
        "the adapter's models or their settings": describe(task.adapter.models or ()),
        "the metric (score)": task.adapter.metric_name,
        "expected or to_input": describe(task.adapter.reader),
        "task_version": task.task_version,
    }
    return {name: digest(part) for name, part in parts.items()}


def check_dollars_can_be_counted(task: Task) -> None:
    """Refuse a dollar cap that could not be enforced, whatever other caps there are."""
    if task.max_cost_usd is None:
        return

    def known(models: tuple[Model, ...] | None, code: object) -> tuple[Model, ...] | None:
        return () if models is None and uses_an_sdk(code) else models

    spenders = {"the system": known(task.adapter.models, task.adapter)}
    if task.reflect is not None:
        name = f"the reflection model {name_of(task.reflect)!r}"
        spenders[name] = known(models_of(task.reflect), task.reflect)
    if (propose := task.adapter.propose) is not None:
        spenders["the adapter's propose"] = known(models_of(propose), propose)
    if unknown := [spender for spender, models in spenders.items() if models is None]:
        raise SetupError(
            f"max_cost_usd cannot be enforced: the price of {' and '.join(unknown)} is unknown. "
            'Mark each function that calls a model with @textopt.calls_model("name"), call '
            "textopt.record_usage(...) in it and, for a model with no public price, pass prices=. "
            "Mark one that is free with @textopt.calls_model(). Or leave out max_cost_usd, and cap "
            "max_metric_calls."
        )
    pricing = Pricing(task.prices)
    for models in spenders.values():
        for model in models or ():
            if not pricing.knows(model):
                raise SetupError(Pricing.refusal(model.name))
