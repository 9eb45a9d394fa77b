"""Turns the scores of another library's scorer into one `Score`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from textopt_core import Score
from textopt_core.integration import Json, as_score, as_text, to_json


class NamedScore(NamedTuple):
    """One named score of another library's scorer. A value of None was skipped."""

    name: str
    value: float | None
    reason: str | None = None


def scorer_value(value: Any) -> Json:
    """The text of a chat message, or the full JSON form of any other value."""
    is_message = hasattr(value, "content") and hasattr(value, "text")
    return str(value.text) if is_message else to_json(value)


def score_of(scores: Iterable[NamedScore], output: Json, expected: Json) -> Score:
    """The mean of one scorer's scores. The feedback is its reasons, or else the mismatch."""
    given = [score._replace(value=as_score(score.value).value) for score in scores]
    values = {name: float(value) for name, value, _ in given if value is not None}
    reasons = [f"{v.name}: {v.reason}" if len(given) > 1 else v.reason for v in given if v.reason]
    if not values:
        return Score(None, "\n".join(reasons) or "The scorer skipped this row.")
    mean = math.fsum(values.values()) / len(values)
    if not reasons and mean < 1:
        got = repr(as_text(output))
        miss = f"Expected {as_text(expected)!r}, got {got}."
        reasons = [f"{got} scored {mean:.3g} on {', '.join(values)}." if expected is None else miss]
    return Score(mean, "\n".join(reasons) or None, values)
