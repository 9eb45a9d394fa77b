"""A DSPy LM as the reflection model."""

from __future__ import annotations

from typing import Any

import dspy

from textopt_core import Reply, SetupError
from textopt_core.integration import is_unfinished
from textopt_dspy.models import describe, metered
from textopt_dspy.monitor import CallMonitor
from textopt_dspy.private import build_request, response_text


class DSPyTextModel:
    """Makes one request for each call, with the LM's own settings and without DSPy's cache."""

    def __init__(self, lm: dspy.BaseLM) -> None:
        self.models = (describe(lm),)
        self._lm = lm

    def __call__(self, prompt: str) -> Reply:
        lm = metered(self._lm)
        with CallMonitor().active():
            # DSPy returns the finish reason only if it is given a request object.
            response = lm(build_request(lm, prompt, {}))
        cut_off = is_unfinished({"finish_reason": response.finish_reason})
        return Reply(response_text(response) or "", truncated=cut_off)


def as_text_model(lm: Any) -> DSPyTextModel:
    """A `dspy.LM` as a function from a prompt to text, whose calls are charged to the run.

    `reflect=` and `Judge` do this by themselves. The LM's retries and cache are turned off.
    """
    if not isinstance(lm, dspy.BaseLM):
        raise SetupError(f"Expected an LM, such as dspy.LM(...), not a {type(lm).__name__}.")
    return DSPyTextModel(lm)
