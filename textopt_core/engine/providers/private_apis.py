"""Every private name of another library that the engine uses. A test fails when one moves."""

from __future__ import annotations

import copy
import sys
from typing import Any

from textopt_core.engine.providers.responses import MODEL_PATH
from textopt_core.protocols.usage import METER


def langsmith_process_settings() -> tuple[bool | None, str | None]:
    """Whether `langsmith.configure` turned tracing on, and the project that it named."""
    module = sys.modules.get("langsmith._internal._context")
    enabled = getattr(module, "_GLOBAL_TRACING_ENABLED", None)
    return enabled, getattr(module, "_GLOBAL_PROJECT_NAME", None)


def empty_pool_like(pool: Any) -> Any:
    """An httpcore connection pool with the same settings and no connections."""
    empty = copy.copy(pool)
    empty._connections, empty._requests = [], []
    return empty


def _botocore_needs_retry(decide: Any, endpoint: Any, args: Any, kwargs: Any) -> Any:
    """botocore has no public way to turn off the retries of an existing client."""
    urls = (each["url"] for each in args if isinstance(each, dict) and "url" in each)
    if METER.get() is not None and any(map(MODEL_PATH.search, urls)):
        return False
    return decide(*args, **kwargs)


def _sdk_max_retries(decide: Any, options: Any, args: Any, kwargs: Any) -> Any:
    """A dropped connection has no response that could carry the `x-should-retry` header."""
    if METER.get() is not None and MODEL_PATH.search(str(options.url).partition("?")[0]):
        return 0
    return decide(*args, **kwargs)


def _autoevals_client(prepare: Any, module: Any, args: Any, kwargs: Any) -> Any:
    """autoevals retries its client's `RateLimitError` a hundred times, so that is made empty."""
    client = prepare(*args, **kwargs)
    if METER.get() is not None:
        client = copy.copy(client)
        client.RateLimitError = ()
    return client


# Within a run, these turn off the libraries' own retries: (module, function, wrapt wrapper).
RETRY_WRAPPERS = (
    ("botocore.endpoint", "Endpoint._needs_retry", _botocore_needs_retry),
    ("openai._models", "FinalRequestOptions.get_max_retries", _sdk_max_retries),
    ("anthropic._models", "FinalRequestOptions.get_max_retries", _sdk_max_retries),
    ("autoevals.oai", "prepare_openai", _autoevals_client),
)
