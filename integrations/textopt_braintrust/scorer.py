"""autoevals and Braintrust scorers as metrics."""

from __future__ import annotations

import asyncio
import copy
import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from annotated_types import Gt

from textopt_braintrust import private
from textopt_braintrust.datasets import bare_input
from textopt_braintrust.judges import LOOP, autoevals_classes, with_metered_judges
from textopt_common.scorers import NamedScore, score_of, scorer_value
from textopt_core import Model, Score, SetupError, WeightedMetric
from textopt_core.integration import (
    Json,
    RowReader,
    as_async,
    as_text,
    check_values,
    fields_of,
    instance_of,
    models_of,
)

_LIBRARIES = ("autoevals.", "braintrust.")
_COMPARED = {"output", "expected"}
_GROUPED_DIGITS = re.compile(r"\s*-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*")
_ALWAYS_GIVEN = {"input", "output", "metadata"}
_NEEDED_BY = {
    "expected": {"ExactMatch", "Levenshtein", "NumericDiff", "JSONDiff", "ListContains"}
    | {"EmbeddingSimilarity", "AnswerSimilarity", "AnswerCorrectness"}
    | {"ContextEntityRecall", "ContextRecall", "ContextPrecision"},
    "context": {"ContextEntityRecall", "ContextRecall", "ContextPrecision", "ContextRelevancy"}
    | {"Faithfulness", "AnswerRelevancy"},
}


def as_metric(
    *scorers: Any,
    weights: Sequence[float] | Mapping[str, float] | None = None,
    timeout: float = 120.0,
) -> ScorerMetric | WeightedMetric:
    """Adapt what Braintrust's `Eval` takes as `scores`. Each score is an objective.

    Adapters do this by themselves for `score=`; call it to set weights or the time-out.

    Args:
        scorers: Classes, instances or functions, or one list of them.
        weights: One for each scorer, or a mapping from their names.
        timeout: Seconds after which a judge's request, or a scorer of your own, is tried again.
    """
    check_values(Annotated[float, Gt(0)] | None, timeout=timeout)
    given = [s for each in scorers for s in (each if isinstance(each, list | tuple) else [each])]
    metrics = [ScorerMetric(each, timeout) for each in given]
    return metrics[0] if len(metrics) == 1 and weights is None else WeightedMetric(metrics, weights)


class ScorerMetric:
    """Calls one scorer as Braintrust does, with those of its arguments that the row holds."""

    def __init__(self, scorer: Any, timeout: float) -> None:
        self._scorer = scorer = instance_of(scorer) if isinstance(scorer, type) else scorer
        self._timeout, self._reader, self._kinds = timeout, RowReader(), autoevals_classes(scorer)
        self.__name__ = private.scorer_name(scorer)
        if not callable(scorer) and not hasattr(scorer, "eval_async"):
            raise SetupError(f"{scorer!r} is not a scorer.")
        metered, self._judges = with_metered_judges(scorer, timeout)
        self.models = self._judges + (models_of(scorer) or ())
        if not self.models and models_of(scorer) is None and hasattr(scorer, "client"):
            self.models = (Model(f"the model of {self.__name__}"),)  # so no dollar cap misses it
        if hasattr(scorer, "eval_async"):
            self.score_range = (0.0, 1.0)
        method = _method(metered, has_judges=bool(self._judges))
        self._call: Callable[..., Awaitable[Any]] = as_async(method)
        self._parameters = inspect.signature(method).parameters
        self._fixed = _fixed_arguments(scorer)
        self._needs = _needs(scorer, self._parameters) - _ALWAYS_GIVEN - self._fixed

    def bind(self, reader: RowReader) -> ScorerMetric:
        bound = copy.copy(self)
        bound._reader = reader
        return bound

    def check_row(self, datum: Any) -> None:
        if "expected" in self._needs:
            self._reader.require_expected(datum)
            expected = scorer_value(self._reader.expected(datum))
            if "NumericDiff" in self._kinds and _number(expected) is None:
                raise SetupError(f"{self.__name__} needs a number, not the reference {expected!r}.")
        if missing := sorted(self._needs - {"expected"} - _fields(datum).keys()):
            raise SetupError(
                f"{self.__name__} needs {missing[0]!r}, and the row has no such field."
            )

    async def __call__(self, datum: Any, output: Any) -> Score:
        answer, expected = scorer_value(output), scorer_value(self._reader.expected(datum))
        arguments = self._arguments(datum, answer, expected)
        if "ValidJSON" in self._kinds:  # it takes the reference for its schema, and ignores its own
            arguments["expected"], expected = self._scorer.schema, None
        # Models and CSV files give numbers and lists as text.
        compared = arguments.keys() & _COMPARED
        if "ListContains" in self._kinds:
            arguments |= {name: _items(arguments[name]) for name in compared}
        if "NumericDiff" in self._kinds:
            arguments |= {name: _number(arguments[name]) for name in compared}
            if arguments["output"] is None:
                return score_of([NamedScore(self.__name__, 0)], answer, expected)
        LOOP.set(asyncio.get_running_loop())
        async with asyncio.timeout(None if self._judges else self._timeout):
            returned = await self._call(**arguments)
        if isinstance(returned, Score):
            return returned
        results = returned if isinstance(returned, list | tuple) else [returned]
        return score_of((_named_score(each, self.__name__) for each in results), answer, expected)

    def _arguments(self, datum: Any, answer: Json, expected: Json) -> dict[str, Any]:
        fields = _fields(datum)
        named = (self._needs | self._parameters.keys()) & fields.keys()
        arguments = {name: fields[name] for name in named} | {
            "input": bare_input(self._reader.input(datum)),
            "output": answer,
            "expected": expected,
            "metadata": _metadata(datum),
        }
        takes_all = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())
        return {
            name: value
            for name, value in arguments.items()
            if name not in self._fixed and (takes_all or name in self._parameters)
        }


def _method(scorer: Any, *, has_judges: bool) -> Any:
    """Choose the method to call. The inherited `eval_async` would block the event loop."""
    if not hasattr(scorer, "eval_async"):
        return scorer
    own = [k for k in type(scorer).__mro__ if not k.__module__.startswith(_LIBRARIES)]
    own_names = {name for kind in own for name in vars(kind)}
    is_quick = not has_judges and not own_names & private.SYNC_METHODS
    is_async = bool(own_names & private.ASYNC_METHODS)
    return scorer.eval_async if is_async or is_quick else scorer.eval


def _fixed_arguments(scorer: Any) -> set[str]:
    return {*private.partial_arguments(scorer), *getattr(scorer, "render_args", ())}


def _needs(scorer: Any, parameters: Mapping[str, inspect.Parameter]) -> set[str]:
    """The arguments that a scorer requires. A judge would silently treat a missing one as empty."""
    kinds = autoevals_classes(scorer)
    needs = {name for name, classes in _NEEDED_BY.items() if kinds & classes}
    for name, each in parameters.items():
        is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if is_named and each.default is each.empty and name != "expected":
            needs.add(name)
    if "OpenAILLMClassifier" in kinds:
        from chevron.tokenizer import tokenize  # type: ignore[import-untyped]

        depth = 0
        for tag, name in tokenize("\n".join(message["content"] for message in scorer.messages)):
            depth += tag.endswith("section") - (tag == "end")
            if tag in ("variable", "no escape") and not depth:
                needs.add(name.partition(".")[0])
    return needs


def _metadata(datum: Any) -> Mapping[str, Any]:
    metadata = getattr(datum, "metadata", None) or (fields_of(datum) or {}).get("metadata")
    return metadata if isinstance(metadata, Mapping) else {}


def _fields(datum: Any) -> dict[str, Any]:
    return {**_metadata(datum), **(fields_of(datum) or {})}


def _number(value: Json) -> float | None:
    if isinstance(value, str) and _GROUPED_DIGITS.fullmatch(value):
        value = value.replace(",", "")
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _items(value: Json) -> list[Json]:
    """A list, also one written as JSON. Anything else is one item, and not a list of letters."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, list) else [value]


def _named_score(result: Any, name: str) -> NamedScore:
    """Read a scorer's result: the `Score` of autoevals or Braintrust, a dict, or a number."""
    fields = fields_of(result)
    if fields is None:
        return NamedScore(name, result)
    if "score" not in fields:
        raise TypeError(f"{name} returned no 'score', only {list(fields)}")
    reason = (fields.get("metadata") or {}).get("rationale")
    return NamedScore(
        fields.get("name") or name, fields["score"], as_text(reason) if reason else None
    )
