"""Turns the scores of another library's scorer into one `Score`."""

from __future__ import annotations

import dis
import inspect
import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from textopt_core import Score
from textopt_core.integration import Json, as_score, as_text, to_json, with_markers


class NamedScore(NamedTuple):
    """One named score of another library's scorer. A value of None was skipped."""

    name: str
    value: float | None
    reason: str | None = None


def scorer_value(value: Any) -> Json:
    """The text of a chat message, or the full JSON form of any other value."""
    is_message = hasattr(value, "content") and hasattr(value, "text")
    return str(value.text) if is_message else to_json(value)


def depends_on(scorer: Any, parameter: str, attribute: str | None = None) -> bool:
    """Whether a scorer reads this parameter, which has no default, or reads that attribute of it.

    Both libraries' examples list the reference answer in every signature, so being listed says
    nothing. The bytecode tells whether it is read.
    """
    found = inspect.signature(scorer).parameters.get(parameter)
    if found is None or (found.default is not found.empty and attribute is None):
        return False
    function = inspect.unwrap(getattr(scorer, "func", scorer))
    code = getattr(function if inspect.isroutine(function) else function.__call__, "__code__", None)
    if code is None or parameter not in code.co_varnames:
        return attribute is None
    for step, following in pairwise(dis.get_instructions(code)):
        # Since Python 3.13, one instruction may load two variables.
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        is_load = "LOAD_FAST" in step.opname or step.opname in ("LOAD_DEREF", "LOAD_CLOSURE")
        if is_load and parameter in names and attribute in (None, following.argval):
            return True
    return False


def score_of(scores: Iterable[NamedScore], output: Json, expected: Json) -> Score:
    """The mean of one scorer's scores. The feedback is its reasons, or else the mismatch."""
    given = [score._replace(value=as_score(score.value).value) for score in scores]
    values = {name: float(value) for name, value, _ in given if value is not None}
    reasons = [f"{v.name}: {v.reason}" if len(given) > 1 else v.reason for v in given if v.reason]
    if not values:
        return Score(None, "\n".join(reasons) or "The scorer skipped this row.")
    mean = math.fsum(values.values()) / len(values)
    if not reasons and mean < 1:
        got = repr(as_text(with_markers(output)))
        miss = f"Expected {as_text(with_markers(expected))!r}, got {got}."
        reasons = [f"{got} scored {mean:.3g} on {', '.join(values)}." if expected is None else miss]
    return Score(mean, "\n".join(reasons) or None, values)
