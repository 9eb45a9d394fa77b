"""LangChain models as textopt sees and calls them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from pydantic import SecretStr

from textopt_core.adapters.described import described
from textopt_core.protocols.errors import SetupError
from textopt_core.protocols.text_model import Reply, as_reply
from textopt_core.protocols.usage import Model, secrets_in
from textopt_langchain.private import copy_with, identify_model
from textopt_langchain.usage import UsageHandler
from textopt_langchain.walk import Changes, Walk

# Providers say under different names, and in different words, that an answer was cut off.
_ENDING_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "incomplete", "content_filter"}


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


def with_models(walk: Walk, copy: Callable[[Any], Any]) -> dict[int, Any]:
    """The swaps that put each model through `copy`."""
    models = (node.value for node in walk.of_type(BaseLanguageModel))
    return {id(model): new for model in models if (new := copy(model)) is not model}


def bare_model(model: Any, http_client: Any = None) -> Any:
    """A copy that leaves retrying and caching to the engine, if the model does either."""
    if model.cache or (model.cache is None and get_llm_cache()):
        model = copy_with(model, cache=False)
    if getattr(model, "root_async_client", None) is None:
        return copy_with(model, max_retries=0) if getattr(model, "max_retries", 0) else model
    clients = {}
    for root, field in (("root_client", "client"), ("root_async_client", "async_client")):
        if (client := getattr(model, root)) is not None:
            transport = http_client if field == "async_client" else None
            clients[root] = client.with_options(max_retries=0, http_client=transport)
            clients[field] = clients[root].chat.completions
    return copy_with(model, **clients)


class RunModels:
    """The copies of a chain's models that one run calls.

    An async connection belongs to the loop that opened it. So the copies get connections of their
    own, and the user's models work on any loop before and after the run.
    """

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._http_client: Any = None

    def copy(self, model: Any) -> Any:
        if id(model) not in self._copies:
            is_default = getattr(model, "root_async_client", None) and not model.http_async_client
            if is_default and self._http_client is None:
                import openai

                self._http_client = openai.DefaultAsyncHttpxClient()
            # Holding the original keeps its id from passing to another object.
            self._copies[id(model)] = (
                model,
                bare_model(model, self._http_client if is_default else None),
            )
        return self._copies[id(model)][1]

    async def aclose(self) -> None:
        if self._http_client is not None:
            await self._http_client.aclose()


class _EndingHandler(UsageHandler):
    """Also notes whether the last answer was cut off."""

    truncated = False

    def on_answer(self, generation: Any, run: dict[str, Any]) -> None:
        metadata = getattr(getattr(generation, "message", None), "response_metadata", {})
        ending = {**(generation.generation_info or {}), **metadata}
        self.truncated = any(str(ending.get(name)).lower() in _CUT_OFF for name in _ENDING_FIELDS)


class LangChainTextModel:
    """A chat model, or any runnable from a prompt to text, as a text model."""

    def __init__(self, runnable: Runnable[Any, Any]) -> None:
        walk = Walk(runnable)
        self.models = models_in(walk)
        self._runnable = walk.rebuild(Changes(with_models(walk, bare_model)))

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
