"""Keeps a run's calls out of the LangSmith project to which the application sends its traces."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from textopt_core.engine.providers.private_apis import langsmith_process_settings

_SWITCHES = [f"{a}_{b}" for a in ("LANGSMITH", "LANGCHAIN") for b in ("TRACING", "TRACING_V2")]


def import_langsmith_if_tracing() -> None:
    """Call this before a run: a rollout that was the first to import it would be traced."""
    if "true" in map(os.environ.get, _SWITCHES) and importlib.util.find_spec("langsmith"):
        importlib.import_module("langsmith")


def untraced() -> AbstractContextManager[Any]:
    """Turns LangSmith's tracing off, unless the run was started within a `tracing_context`."""
    if "langsmith" not in sys.modules:
        return nullcontext()
    helpers = importlib.import_module("langsmith.run_helpers")
    context = helpers.get_tracing_context()
    is_on = importlib.import_module("langsmith.utils").tracing_is_enabled(context)
    if not is_on or _is_asked_for(context):
        return nullcontext()
    off: AbstractContextManager[Any] = helpers.tracing_context(**context | {"enabled": False})
    return off


def _is_asked_for(context: dict[str, Any]) -> bool:
    """Whether the context turns tracing on or names a project, other than for the whole process."""
    langchain = sys.modules.get("langchain_core.tracers.context")
    if langchain and langchain.tracing_v2_callback_var.get():  # its `tracing_v2_enabled`
        return True
    process_enabled, process_project = langsmith_process_settings()
    if context["enabled"] and not process_enabled:
        return True
    # Within a traced function, the context names the application's own project.
    project = None if context["parent"] else context["project_name"]
    return project not in (None, process_project)
