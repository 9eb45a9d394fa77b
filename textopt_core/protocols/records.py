"""Rows, candidates, scores, and the outcome of running a candidate on a row."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from textopt_core.utils.json_values import Json

Split: TypeAlias = Literal["training", "validation", "test"]
Status: TypeAlias = Literal["scored", "failed", "unscored", "lost"]


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    """One of the user's rows. `id` comes from its content, so it is the same in every run."""

    id: str
    split: Split
    datum: Any


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """One text for each component, and where they came from. The seed has id 0."""

    id: int
    texts: Mapping[str, str]
    parents: tuple[int, ...] = ()
    source: str = "seed"
    iteration: int = 0


@dataclass(frozen=True, slots=True)
class Step:
    """What one component was given and what it produced.

    An `input` of None stands for the row's input, and an `output` of None for the system's output.
    `calls` are the tool and retriever calls that the step led to.
    """

    component: str
    input: Any = None
    output: Any = None
    calls: tuple[Any, ...] = ()


@dataclass(slots=True)
class Outcome:
    """One rollout in its JSON form, the same whether it was just run or replayed.

    Attributes:
        row: What it was run on.
        status: "scored"; "failed" if the system raised; "unscored" if the metric gave no score;
            "lost" if the provider could not be reached.
        score: None unless it was scored. Rank outcomes with `Search.scale`, which handles that.
        output: What the system returned.
        feedback: The metric's feedback, or the error message.
        objectives: The named parts of the score.
        steps: What each component was given and produced.
        cut: Whether some value was truncated for storage.
    """

    row: Row
    status: Status
    score: float | None = None
    output: Json = None
    feedback: str | None = None
    objectives: Mapping[str, float] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    cut: bool = False


@dataclass(frozen=True)
class Score:
    """A metric's result for one output. Higher is better, on any scale.

    Attributes:
        value: The score. None leaves the row unmeasured.
        feedback: The reason for the score. The reflection model reads it.
        objectives: Named parts of the score.
    """

    value: float | None
    feedback: str | None = None
    objectives: Mapping[str, float] | None = None


def as_score(returned: Any) -> Score:
    """Check what a metric returned. The value comes back finite, a bool, or None."""
    score = returned if isinstance(returned, Score) else Score(returned)
    value = _number(score.value)
    if value is None:
        return Score(None, score.feedback or f"The metric returned {score.value}.")
    if value is score.value and not score.objectives:
        return score
    parts = {str(name): _number(part) for name, part in (score.objectives or {}).items()}
    return Score(value, score.feedback, {k: float(v) for k, v in parts.items() if v is not None})


def _number(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return value
    if not hasattr(value, "__float__"):
        raise TypeError(
            f"a metric must return a number, a bool or textopt.Score, not {type(value).__name__}"
        )
    return float(value) if math.isfinite(value) else None
