"""DSPy's LMs as textopt describes, calls and charges them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import dspy
from dspy.utils import exceptions

from textopt_common.models import described
from textopt_core import Model, SetupError, TransientError, record_usage
from textopt_core.integration import METER, Fault, ModelReply, classify, is_filtered

_FATAL = (
    exceptions.LMAuthError,
    exceptions.LMBillingError,
    exceptions.LMConfigurationError,
    exceptions.LMUnsupportedModelError,
    ImportError,
)


def metered(lm: dspy.BaseLM) -> dspy.BaseLM:
    """A copy that makes exactly one request a call. It shares the original's connections."""
    return lm.copy(cache=False, num_retries=0)


def describe(lm: dspy.BaseLM, **settings: Any) -> Model:
    """The LM with these settings on top of its own."""
    return described(
        lm.model, _provider(lm), {"model_type": lm.model_type, **lm.kwargs, **settings}
    )


def last_reply(lm: dspy.BaseLM) -> ModelReply:
    """What the provider sent. DSPy has an HTTP client of its own, which the run cannot observe."""
    response = lm.history[-1].get("response") if lm.history else None
    return ModelReply(json.dumps(getattr(response, "provider_data", None), default=str).encode())


def charge(lm: dspy.BaseLM, usage: Mapping[str, Any], reply: ModelReply) -> None:
    """The reply has more detail than DSPy's `usage`, if it is that of the same call."""
    call, meter = reply.call(lm.model), METER.get()
    is_same = call and call.input_tokens and call.output_tokens == usage.get("completion_tokens")
    if call and is_same and meter is not None:
        meter.append(call._replace(provider=_provider(lm), observed=False))
        return
    record_usage(
        lm.model,
        usage.get("prompt_tokens") or 0,
        usage.get("completion_tokens") or 0,
        cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        provider=_provider(lm),
    )


def hide_secrets(error: Exception, lm: dspy.BaseLM, options: Mapping[str, Any]) -> None:
    """The run cannot know the key of an LM that it first meets inside a function."""
    for secret in describe(lm, **options).secrets:
        if len(secret) >= 6:
            error.args = tuple(
                each.replace(secret, "[redacted]") if isinstance(each, str) else each
                for each in error.args
            )


def provider_failure(error: Exception) -> Exception | None:
    """An LM's error in a form that the engine retries or ends on; None if the row is to blame."""
    fault, text = classify(error), f"{type(error).__name__}: {error}"
    if is_filtered(error):
        return None
    translated: Exception
    if isinstance(error, _FATAL) and fault is not Fault.FATAL:
        translated = SetupError(text)
    elif fault is Fault.SYSTEM and exceptions.is_retryable_lm_error(error):
        translated = TransientError(text)
    else:
        return None if fault is Fault.SYSTEM else error
    translated.__cause__ = error
    return translated


def _provider(lm: dspy.BaseLM) -> str | None:
    # Under this provider, the price list reads a name as "provider/model".
    return "litellm" if "/" in lm.model else None
