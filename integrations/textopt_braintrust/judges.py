"""Gives autoevals' LLM judges a client that records usage, does not retry, and times out."""

from __future__ import annotations

import asyncio
import copy
import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from textopt_braintrust import private
from textopt_common.models import use_packaged_model_data
from textopt_core import Model, SetupError, record_usage
from textopt_core.integration import JsonConverter, as_async, digest, option

LOOP: ContextVar[asyncio.AbstractEventLoop] = ContextVar("textopt_judge_loop")
_MODERATION = "moderation"


def autoevals_classes(thing: object) -> set[str]:
    """The names of the object's autoevals base classes, found without importing autoevals."""
    return {k.__name__ for k in type(thing).__mro__ if k.__module__.startswith("autoevals.")}


def with_metered_judges(scorer: Any, timeout: float) -> tuple[Any, tuple[Model, ...]]:
    """Return a copy of the scorer whose judges, nested ones too, record usage, and their models."""
    if not hasattr(scorer, "eval_async") or isinstance(scorer, type):
        return scorer, ()
    changes, models = {}, list[Model]()
    for name, part in getattr(scorer, "__dict__", {}).items():
        metered, inner = with_metered_judges(part, timeout)
        if inner:
            changes[name] = metered
            models += inner
    if autoevals_classes(scorer) & {"OpenAIScorer", "EmbeddingSimilarity"}:
        client = _client_of(scorer)
        changes["client"] = _metered_client(client, timeout)
        models += _models(scorer, client)
    if changes:
        scorer = copy.copy(scorer)
        vars(scorer).update(changes)
    return scorer, tuple(models)


def _client_of(scorer: Any) -> Any:
    from autoevals import oai

    client = scorer.client or private.default_client()
    if client is None:
        endpoint = scorer.extra_args.get("base_url")
        if not endpoint and not os.environ.get("OPENAI_BASE_URL"):
            raise SetupError(
                f"{private.scorer_name(scorer)} calls a model, and without a client autoevals "
                "would send your data and key to Braintrust's gateway. Give it one: "
                f"{option('client', 'OpenAI()')}."
            )
        client = oai.prepare_openai(api_key=scorer.extra_args.get("api_key"), base_url=endpoint)
    return client.openai if isinstance(client, oai.LLMClient) else client


def _models(scorer: Any, client: Any) -> list[Model]:
    from autoevals.oai import get_default_embedding_model

    kinds, arguments = autoevals_classes(scorer), scorer.extra_args
    key = getattr(client, "api_key", None)
    secrets = (key,) if isinstance(key, str) else ()
    if "Moderation" in kinds:
        return [Model(_MODERATION, reports_cost=True, secrets=secrets)]
    named = getattr(scorer, "model", None) or getattr(scorer, "extraction_model", None)
    names = [named or arguments.get("model") or get_default_embedding_model()]
    if "AnswerRelevancy" in kinds:
        names.append(get_default_embedding_model())
    settings = {name: v for name, v in arguments.items() if name not in ("api_key", "base_url")}
    rubric = [getattr(scorer, name, None) for name in ("messages", "choice_scores", "render_args")]
    settings["rubric"] = digest(JsonConverter()(rubric))
    return [Model(*_priced_as(name, client), settings, secrets=secrets) for name in names]


def _priced_as(model: str, client: Any) -> tuple[str, str | None]:
    """The name and the provider under which the price list has a model."""
    if _is_litellm(client) and "/" in model:
        provider, _, name = model.partition("/")
        return name, provider
    return model, "openai" if model.startswith("text-embedding-") else None


def _is_litellm(client: Any) -> bool:
    return bool(autoevals_classes(client) & {"LiteLLMClient", "AsyncLiteLLMClient"})


def _metered_client(client: Any, timeout: float) -> Any:
    from autoevals.oai import LLMClient

    options: dict[str, Any] = {"timeout": timeout}
    if hasattr(client, "with_options"):
        client = client.with_options(max_retries=0)
    elif _is_litellm(client):
        options["max_retries"] = 0
        use_packaged_model_data()

    def endpoint(path: str) -> SimpleNamespace:
        async def create(**request: Any) -> Any:
            async with asyncio.timeout(timeout):
                response = await as_async(attrgetter(path)(client).create)(**request | options)
            if path == "moderations":  # OpenAI's is free, and reports no usage
                record_usage(_MODERATION, cost_usd=0.0)
            else:
                _charge(*_priced_as(request["model"], client), response)
            return response

        return SimpleNamespace(create=create)

    api = SimpleNamespace(
        chat=SimpleNamespace(completions=endpoint("chat.completions")),
        **{path: endpoint(path) for path in ("responses", "embeddings", "moderations")},
    )
    # Naming a method keeps autoevals from wrapping the client in Braintrust's tracing.
    metered = LLMClient(openai=api, embed=api.embeddings.create, is_async=True)
    for method in ("complete", "embed", "moderation"):
        setattr(metered, method, _sync_or_async(getattr(metered, method)))
    return metered


def _sync_or_async(call: Callable[..., Any]) -> Callable[..., Any]:
    """Make `call` awaitable on the event loop, and blocking in any other thread."""

    def either(**request: Any) -> Awaitable[Any] | Any:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return call(**request)
        return asyncio.run_coroutine_threadsafe(call(**request), LOOP.get()).result()

    return either


def _charge(model: str, provider: str | None, response: Any) -> None:
    usage = (
        response.get("usage") if isinstance(response, dict) else getattr(response, "usage", None)
    )
    counts = JsonConverter()(usage) or {}
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
    record_usage(
        model,
        counts.get("prompt_tokens") or counts.get("input_tokens") or 0,
        counts.get("completion_tokens") or counts.get("output_tokens") or 0,
        cached_tokens=details.get("cached_tokens") or 0,
        provider=provider,
    )
