"""Describes LangChain models to the engine, and adapts them for reflection and judging."""

from __future__ import annotations

import copy
from typing import Any, cast

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from pydantic import SecretStr

from textopt_common.models import described, secrets_in
from textopt_core import Model, Reply, SetupError
from textopt_core.integration import as_reply, is_unfinished
from textopt_langchain.private import copy_with, identify_model, is_a
from textopt_langchain.usage import UsageHandler
from textopt_langchain.walk import Changes, Walk


def models_in(walk: Walk) -> tuple[Model, ...]:
    """The models that a runnable holds, once for each set of settings bound to them."""
    found = []
    for node in walk.of_type(BaseLanguageModel):
        fields = vars(node.value).values()
        secrets = tuple(each.get_secret_value() for each in fields if isinstance(each, SecretStr))
        secrets += tuple(secrets_in(vars(node.value)))
        bindings = [
            getattr(h.parent, "kwargs", {}) if h.key == "bound" else {} for h in node.holders
        ]
        name, provider, settings = identify_model(node.value)
        for bound in bindings or [{}]:
            model = described(
                bound.get("model") or name, provider, {**settings, **bound}, secrets=secrets
            )
            if model not in found:
                found.append(model)
    return tuple(found)


def models_without_retries(walk: Walk) -> dict[int, Any]:
    """A replacement for each model, by its `id`, that leaves retrying and caching to the engine."""
    models = (node.value for node in walk.of_type(BaseLanguageModel))
    return {
        id(model): new for model in models if (new := without_retries_or_cache(model)) is not model
    }


def without_retries_or_cache(model: Any) -> Any:
    """A copy of the model with both turned off, or the model itself if they are off."""
    changes: dict[str, Any] = {}
    if model.cache or (model.cache is None and get_llm_cache()):
        changes["cache"] = False
    if vars(model).get("max_retries"):
        changes["max_retries"] = 0
    # A client that has been built already keeps the retries that it was built with.
    for field in ("client", "async_client"):
        if getattr(root := vars(model).get(f"root_{field}"), "max_retries", 0):
            changes[f"root_{field}"] = root = cast(Any, root).with_options(max_retries=0)
            changes[field] = root.chat.completions
        elif (
            (client := vars(model).get(field))
            and is_a(client, "OpenRouter")
            and _has_retries(client)
        ):
            changes[field] = _openrouter_without_retries(client)
    return copy_with(model, **changes) if changes else model


def _has_retries(openrouter: Any) -> bool:
    return openrouter.sdk_configuration.retry_config is not None


def _openrouter_without_retries(client: Any) -> Any:
    """Its SDK retries for an hour unless `retry_config` is None."""
    bare = copy.copy(client)
    vars(bare).pop("chat", None)  # it is made on first use, with the configuration
    bare.sdk_configuration = copy.copy(client.sdk_configuration)
    bare.sdk_configuration.retry_config = None
    bare.parent_ref = client  # collecting the original would close the connections
    return bare


class _EndingHandler(UsageHandler):
    """Also notes whether the last answer was cut off, refused or filtered."""

    truncated = False

    def on_answer(self, generation: Any, run: dict[str, Any]) -> None:
        metadata = getattr(getattr(generation, "message", None), "response_metadata", {})
        ending = {**(generation.generation_info or {}), **metadata}
        self.truncated = is_unfinished(ending)


class LangChainTextModel:
    """A chat model, or any runnable from a prompt to text, as a text model."""

    def __init__(self, runnable: Runnable[Any, Any]) -> None:
        walk = Walk(runnable)
        self.models = models_in(walk)
        self._runnable = walk.rebuild(Changes(models_without_retries(walk)))

    def __call__(self, prompt: str) -> Reply:
        # The sync client is tied to no loop, and reflections are too few for threads to matter.
        with _EndingHandler() as handler:
            answer = self._runnable.invoke(prompt, {"callbacks": [handler]})
        text = as_reply(answer.content if isinstance(answer, BaseMessage) else answer)
        return Reply(text, truncated=handler.truncated)


def as_text_model(runnable: Any) -> LangChainTextModel:
    """A LangChain model as a function from a prompt to text, whose calls are charged to the run.

    `reflect=` and `Judge` do this by themselves. The model's retries and cache are turned off.
    """
    if not isinstance(runnable, Runnable):
        raise SetupError(f"Expected a chat model, such as ChatOpenAI(...), not {runnable!r}.")
    return LangChainTextModel(runnable)
