"""One LiteLLM model with its settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from textopt_common.extras import needs_extra
from textopt_common.models import described, use_packaged_model_data
from textopt_core import Reply, SetupError, TransientError, record_usage
from textopt_core.integration import is_unfinished, without_reasoning

# The engine does the retrying, and a cached answer would not be an independent sample.
_ONE_REQUEST = {"num_retries": 0, "max_retries": 0, "cache": {"no-cache": True, "no-store": True}}


@cache
def _litellm() -> Any:
    use_packaged_model_data()
    with needs_extra("litellm"):
        import litellm
    litellm.suppress_debug_info = True
    return litellm


class LiteLLMModel:
    """A text model: pass it as `reflect`, or await it inside your own `run` or `score`.

    Its tokens and cost are charged to the run. Only the settings that you give are sent.

    Args:
        model: A LiteLLM model name, such as "openai/gpt-5-mini".
        settings: Passed on to `litellm.acompletion`: `temperature`, `api_base` and so on.
    """

    def __init__(self, model: str, **settings: Any) -> None:
        if settings.get("stream"):
            raise SetupError("Leave out stream=: textopt reads whole replies.")
        litellm = _litellm()
        try:
            bare, provider, *_ = litellm.get_llm_provider(
                model, settings.get("custom_llm_provider"), settings.get("api_base")
            )
        except litellm.BadRequestError:
            raise SetupError(
                f'LiteLLM knows no provider for {model!r}. Name one, as in "openai/{model}".'
            ) from None
        self.name, self._provider, self._settings = model, provider, settings
        listed = (litellm.model_cost.get(name, {}) for name in (model, bare, f"{provider}/{bare}"))
        self._is_priced = any("input_cost_per_token" in entry for entry in listed)
        self.models = (described(model, provider, settings, reports_cost=self._is_priced),)

    async def __call__(self, prompt: str) -> Reply:
        choice = await self._request([{"role": "user", "content": prompt}])
        cut_off = is_unfinished({"finish_reason": choice.finish_reason})
        return Reply(choice.message.content or "", truncated=cut_off)

    async def complete(self, messages: Sequence[Mapping[str, Any]]) -> Any:
        """LiteLLM's first choice for these messages, with any reasoning removed from it."""
        choice = await self._request(messages)
        choice.message.content = without_reasoning(choice.message.content)
        return choice

    async def _request(self, messages: Sequence[Mapping[str, Any]]) -> Any:
        """Make one request, with no retries and no cache."""
        litellm = _litellm()
        settings = self._settings | _ONE_REQUEST
        try:
            response = await litellm.acompletion(self.name, list(messages), **settings)
        except litellm.UnsupportedParamsError as error:
            raise SetupError(str(error)) from error
        usage = getattr(response, "usage", None)
        tokens = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
        cached = getattr(getattr(usage, "prompt_tokens_details", None), "cached_tokens", 0)
        # A response without usage shows as zero tokens and zero dollars, which is not free.
        cost = (
            response._hidden_params.get("response_cost")
            if any(tokens) and self._is_priced
            else None
        )
        record_usage(
            self.name, *tokens, cached_tokens=cached or 0, cost_usd=cost, provider=self._provider
        )
        if not response.choices:
            raise TransientError(f"{self.name} answered with no choices")
        return response.choices[0]

    def __repr__(self) -> str:
        return f"LiteLLMModel({self.name!r})"
