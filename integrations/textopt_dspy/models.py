"""Describes DSPy's LMs, records their usage and classifies their errors."""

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
    """A copy of the LM with no cache and no retries. It shares the original's connections."""
    return lm.copy(cache=False, num_retries=0)


def describe(lm: dspy.BaseLM, **settings: Any) -> Model:
    """The LM as a `Model`. `settings` override its own."""
    return described(
        lm.model, _provider(lm), {"model_type": lm.model_type, **lm.kwargs, **settings}
    )


def last_reply(lm: dspy.BaseLM) -> ModelReply:
    """The provider's last reply, from the LM's history. The run cannot observe DSPy's client."""
    response = lm.history[-1].get("response") if lm.history else None
    return ModelReply(json.dumps(getattr(response, "provider_data", None), default=str).encode())


def charge(lm: dspy.BaseLM, usage: Mapping[str, Any], reply: ModelReply) -> None:
    """Record a call's usage, from the more detailed `reply` if that belongs to the same call."""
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
    """Redact the LM's keys in an error. The run does not know LMs that a function creates."""
    for secret in describe(lm, **options).secrets:
        if len(secret) >= 6:
            error.args = tuple(
                each.replace(secret, "[redacted]") if isinstance(each, str) else each
                for each in error.args
            )


def provider_failure(error: Exception) -> Exception | None:
    """Convert an LM's error to a transient or a fatal one. None if it only fails this row."""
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
