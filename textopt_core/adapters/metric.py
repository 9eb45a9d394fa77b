"""A user's metric, in the one form that adapters call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from textopt_core.adapters.weighting import Panel
from textopt_core.measurement.reasoning import without_reasoning
from textopt_core.protocols.calling import as_async, name_of
from textopt_core.protocols.errors import SetupError
from textopt_core.protocols.plugins import converter, named_converter
from textopt_core.protocols.records import Step
from textopt_core.protocols.rows import RowReader
from textopt_core.protocols.usage import models_of

_GROUP = "textopt.metrics"
_NAMES_OF_AN_OUTPUT = {"output", "outputs", "prediction", "pred", "response", "completion"}


class Metric:
    """Wraps `score(datum, output)`, a scorer that an integration adapts, or a list of these.

    A function with a parameter named `steps` is also given the rollout's steps. A metric object
    may have a `score_range`, a `check_row(datum)`, and a `bind(reader)` that returns the metric to
    use with an adapter's rows.
    """

    def __init__(self, score: Any, reader: RowReader) -> None:
        if isinstance(score, list | tuple):
            score = WeightedMetric(score)
        elif convert := _converter(score):
            score = convert(score)
        elif isinstance(score, type):
            score = instance_of(score)
        if hasattr(score, "bind"):
            score = score.bind(reader)
        if not callable(score):
            raise SetupError(f"score must be a function score(datum, output), not {score!r}.")
        self.name = name_of(score)
        self.models = models_of(score) or ()
        self.score_range: tuple[float, float] | None = getattr(score, "score_range", None)
        self.check_row = getattr(score, "check_row", lambda datum: None)
        self.function = as_async(score)
        signature = inspect.signature(score)
        self.reads_steps: bool = getattr(score, "reads_steps", "steps" in signature.parameters)
        if not _takes_row_and_output(signature, self.reads_steps):
            raise SetupError(
                f"score is called as score(datum, output), but {self.name} takes {signature}. "
                "The datum is the whole row."
            )

    async def __call__(self, datum: Any, output: Any, steps: Sequence[Step] = ()) -> Any:
        """Grade the output's answer. A model's reasoning is no part of it."""
        more = {"steps": steps} if self.reads_steps else {}
        return await self.function(datum, without_reasoning(output), **more)


class WeightedMetric:
    """The weighted mean of several metrics, each of which is also an objective.

    A plain list as `score=` is this with equal weights. The metrics should share a scale. One that
    gives None is left out of that row's mean; one that raises leaves the row unmeasured.

    Args:
        metrics: Anything that `score=` takes.
        weights: One for each metric, or a mapping from metrics' names. The default is 1.
    """

    def __init__(
        self, metrics: Sequence[Any], weights: Sequence[float] | Mapping[str, float] | None = None
    ) -> None:
        if not isinstance(metrics, Iterable):
            raise SetupError(f"metrics must be a list, not {metrics!r}.")
        self._metrics, self._weights = list(metrics), weights
        self._unbound = self.bind(RowReader())

    def bind(self, reader: RowReader) -> Panel:
        """The metric for rows that `reader` reads. An adapter calls this by itself."""
        return Panel([Metric(each, reader) for each in self._metrics], self._weights)

    async def __call__(self, datum: Any, output: Any) -> Any:
        return await self._unbound(datum, output)


def instance_of(kind: type) -> Any:
    """A metric that was given as its class."""
    try:
        return kind()
    except TypeError as error:
        raise SetupError(f"Pass an instance of {kind.__name__}: {error}") from error


def _takes_row_and_output(signature: inspect.Signature, reads_steps: bool) -> bool:
    """With the two swapped, a metric may well score 0 on every row and raise nothing."""
    try:
        signature.bind(None, None, **({"steps": ()} if reads_steps else {}))
    except TypeError:
        return False
    return next(iter(signature.parameters)) not in _NAMES_OF_AN_OUTPUT


def _converter(score: Any) -> Callable[..., Any] | None:
    """Other libraries' scorers are known by their class, or by what they call their parameters."""
    if convert := converter(_GROUP, score):
        return convert
    if hasattr(score, "eval_async"):
        return named_converter(_GROUP, "autoevals")
    names = list(inspect.signature(score).parameters) if callable(score) else []
    if "reference_outputs" in names or names[:2] == ["run", "example"]:
        return named_converter(_GROUP, "langsmith")
    if set(names[:2]) == {"output", "expected"} or {"input", "output", "expected"} <= set(names):
        return named_converter(_GROUP, "autoevals")
    return None
