"""What `InPlace` and `UserBuilt` give the adapter to run one candidate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig

from textopt_core import Step
from textopt_langchain.tracing import TraceHandler
from textopt_langchain.walk import Changes, Walk


class CandidatePlan(NamedTuple):
    """How the rollouts of one candidate are built and read.

    Attributes:
        walk: The objects of the runnable to start from.
        changes: The replacements that give it the candidate's texts.
        configure: Gives the rebuilt runnable the texts of its handles.
        config: Carries the texts that are replaced in each model call.
        steps: Reads each component's steps from the trace of a rollout.
    """

    walk: Walk
    changes: Changes
    configure: Callable[[Any], Any]
    config: RunnableConfig
    steps: Callable[[TraceHandler], list[Step]]
