"""Refuses a dollar cap that cannot be enforced, before a run and during it."""

from __future__ import annotations

from collections import Counter

from textopt_core.engine.money.pricing import Pricing
from textopt_core.engine.money.reservations import CALLS_TO_SEEM_FREE
from textopt_core.engine.storage.charges import Kind, Totals
from textopt_core.engine.task.options import Task
from textopt_core.engine.task.system_identity import packages_used_by
from textopt_core.errors import RunError, SetupError
from textopt_core.utils.json_values import Json
from textopt_core.utils.options import option, python_only

# A system need not call its model on every row.
_MAX_UNCHARGED_ROLLOUTS = 32
# A run observes the requests of these libraries, so code that uses one need not declare its models.
_SDKS = frozenset({"openai", "anthropic", "litellm"})


def check_dollars_can_be_counted(task: Task) -> None:
    """Refuse a dollar cap unless the price of every model that may be called is known."""
    if task.max_cost_usd is None:
        return
    callers = task.model_callers()
    undeclared = (each for each in callers if each.models is None)
    if unknown := [c.description for c in undeclared if _SDKS.isdisjoint(packages_used_by(c.code))]:
        raise SetupError(
            _unenforceable(f"the price of {' and '.join(unknown)} is unknown")
            + 'Mark each function that calls a model with @textopt.calls_model("name"), call '
            "textopt.record_usage(...) in it and, for a model with no public price, pass "
            f"{option('prices')}. Mark one that is free with @textopt.calls_model(). Or cap "
            f"{option('max_metric_calls')} instead."
        )
    pricing = Pricing(task.prices)
    for model in (model for each in callers for model in each.models or ()):
        if not pricing.knows(model):
            raise SetupError(_no_price(model.name))


class UsageCheck:
    """Ends a run under a dollar cap when its calls turn out to have no price or no usage."""

    def __init__(self, task: Task, pricing: Pricing) -> None:
        self._is_capped, self._pricing = bool(task.max_cost_usd), pricing
        self._callers = task.model_callers()
        self._uncharged: Counter[Kind] = Counter()

    def check(self, kind: Kind, body: Json, totals: Totals) -> None:
        """Raise if the call that has just been stored shows that dollars are not being counted."""
        if not self._is_capped:
            return
        if call := self._pricing.unpriced:
            has_usage = call.input_tokens or call.output_tokens
            raise RunError(_no_price(call.model) if has_usage else _no_usage(call.model))
        is_unanswered = body.get("status") == "failed" or body.get("text") == ""
        if totals.charges[kind].model_calls or is_unanswered:
            return
        self._uncharged[kind] += 1
        if kind == "reflection":
            models, limit = self._callers[-1].models, 1
        else:
            models = self._callers[0].models
            limit = _MAX_UNCHARGED_ROLLOUTS if models else CALLS_TO_SEEM_FREE
        if models != () and self._uncharged[kind] >= limit:
            raise RunError(_no_usage(models[0].name if models else "an undeclared model"))


def _unenforceable(cause: str) -> str:
    return f"{option('max_cost_usd')} cannot be enforced: {cause}. "


def _no_price(model: str) -> str:
    in_python = python_only(f"{{{model!r}: textopt.Price(input=..., output=...)}}")
    example = option("prices", in_python or f"{model}=IN,OUT")
    cause = f"the price of {model!r} is unknown"
    return _unenforceable(cause) + f"Give it in dollars per million tokens: {example}."


def _no_usage(model: str) -> str:
    return _unenforceable(f"{model!r} reports no usage") + (
        "Turn usage on in its client; in your own function, call textopt.record_usage(...) with "
        "its tokens."
    )


def unpriced_warning(task: Task, totals: Totals) -> str | None:
    """A warning if a cap on dollars cannot count some calls of an earlier invocation."""
    unpriced = sum(charge.unpriced for charge in totals.charges.values())
    if not (task.max_cost_usd and unpriced):
        return None
    return f"{option('max_cost_usd')} leaves out {unpriced} earlier model call(s) of unknown price."
