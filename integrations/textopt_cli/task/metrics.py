"""The metric that --metric, --scorer and --judge describe."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from difflib import get_close_matches
from types import SimpleNamespace
from typing import Any

import textopt_core as textopt
from textopt_cli.options import METRICS
from textopt_cli.task.models import ModelChoice, choose_model
from textopt_cli.task.objects import is_reference, load_object
from textopt_core import SetupError
from textopt_core.protocols.errors import needs_extra


@dataclass(frozen=True)
class Metrics:
    """The chosen metrics as `score=` takes them, and in words."""

    score: Any
    description: str


def choose_metrics(options: SimpleNamespace) -> Metrics:
    judge = choose_model(options, "judge_model")
    if judge and not (options.judge or options.scorer):
        raise SetupError('--judge-model needs a criterion: --judge "tone: It is polite."')
    names = options.metric or (() if options.scorer or options.judge else ("exact",))
    metrics = {name: _metric(name) for name in names}
    metrics |= {name: _scorer(name, judge) for name in options.scorer}
    if options.judge:
        if judge is None:
            raise SetupError("--judge needs --judge-model, the model that grades.")
        criteria = [_criterion(text, number) for number, text in enumerate(options.judge, 1)]
        metrics[", ".join(c.name for c in criteria)] = textopt.Judge(judge.text_model(), criteria)
    chosen = list(metrics.values())
    description = ", ".join(metrics) + (f", judged by {judge}" if judge else "")
    return Metrics(chosen if len(chosen) > 1 else chosen[0], description)


def _metric(name: str) -> Any:
    if name.lower() in METRICS:
        return getattr(textopt, METRICS[name.lower()])()
    if is_reference(name):
        return load_object(name)
    raise SetupError(
        f"There is no metric {name!r}. Choose from {', '.join(METRICS)}, name a function like "
        "metrics.py:score, or use --scorer for autoevals."
    )


def _scorer(name: str, judge: ModelChoice | None) -> Any:
    with needs_extra("braintrust"):
        import autoevals

    known = {n: kind for n, kind in vars(autoevals).items() if hasattr(kind, "eval_async")}
    if name not in known:
        close = " or ".join(get_close_matches(name, known, 2, 0.4)) or "Levenshtein"
        raise SetupError(f"autoevals has no scorer {name!r}. Did you mean {close}?")
    kind = known[name]
    constructors = (inspect.signature(each.__init__) for each in kind.__mro__)
    if judge is None or not any("client" in each.parameters for each in constructors):
        return kind
    is_openai = judge.name.startswith("openai/") or "/" not in judge.name
    if judge.is_in_code or not is_openai:
        raise SetupError(f"{name} needs an openai/ --judge-model, or one at --judge-base-url.")
    from openai import OpenAI, OpenAIError

    settings = dict(judge.settings)
    try:
        client = OpenAI(
            base_url=settings.pop("api_base", None), api_key=settings.pop("api_key", None)
        )
        return kind(client=client, model=judge.name.removeprefix("openai/"), **settings)
    except (TypeError, OpenAIError) as error:
        raise SetupError(f"{name} cannot be set up: {error}") from None


def _criterion(text: str, number: int) -> textopt.Criterion:
    name, colon, description = text.partition(":")
    if colon and name.strip().isidentifier():
        return textopt.Criterion(name.strip(), description.strip())
    return textopt.Criterion(f"criterion {number}", text)
