"""Refuses a dollar cap that cannot be enforced."""

from __future__ import annotations

from textopt_core.engine.money.pricing import Pricing
from textopt_core.engine.money.sdk_use import uses_an_sdk
from textopt_core.engine.task.options import Task
from textopt_core.errors import SetupError
from textopt_core.protocols.usage import Model, models_of
from textopt_core.utils.calling import name_of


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
