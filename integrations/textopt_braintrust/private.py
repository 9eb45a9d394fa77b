"""Every use of autoevals' private names, for which it has no public API.

tests/braintrust/test_autoevals_private.py fails when one of them moves.
"""

from __future__ import annotations

from typing import Any

from textopt_core.integration import name_of

# The methods that a subclass of `Scorer` may override to do its scoring.
SYNC_METHODS = {"eval", "_run_eval_sync"}
ASYNC_METHODS = {"eval_async", "_run_eval_async"}


def default_client() -> Any:
    """The client that was given to `autoevals.init`, or None."""
    from autoevals import oai

    return oai._client_var.get(None)


def scorer_name(scorer: Any) -> str:
    return str(scorer._name()) if hasattr(scorer, "_name") else name_of(scorer)


def partial_arguments(scorer: Any) -> set[str]:
    """The names of the arguments that `Scorer.partial` has fixed."""
    return set(scorer._partial_args()) if hasattr(scorer, "_partial_args") else set()
