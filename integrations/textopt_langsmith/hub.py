"""Pushes the winning prompt to LangSmith's prompt hub."""

from __future__ import annotations

import re
from typing import Any

from langsmith import Client
from langsmith.utils import LangSmithConflictError

from textopt_common.extras import needs_extra
from textopt_core import Result, SetupError
from textopt_core.integration import placeholders


def push_prompt(
    name: str, winner: Any, *, component: str | None = None, client: Client | None = None
) -> str:
    """Commit a prompt to the hub, where a new one is private. Returns its link.

    Args:
        name: The prompt's name in the hub.
        winner: A run's result, or a LangChain prompt template made from one.
        component: Push only this text of the result.
        client: By default, one configured by the environment.
    """
    if not (isinstance(winner, Result) or hasattr(winner, "invoke")):
        raise SetupError(
            f"push_prompt takes a run's result or a prompt template, not a {type(winner).__name__}."
        )
    prompt = _prompt_of(winner, component) if isinstance(winner, Result) else winner
    client = client or Client(auto_batch_tracing=False)
    try:
        return client.push_prompt(name, object=prompt)
    except LangSmithConflictError as error:
        if "Nothing to commit" not in str(error):
            raise
    return client.push_prompt(name)


def _prompt_of(result: Result, component: str | None) -> Any:
    with needs_extra("langchain"):
        from langchain_core.prompts import PromptTemplate

    texts = result.best_candidate
    names = [component] if component else [name for name, text in texts.items() if text]
    if component is None and hasattr(result, "runnable"):
        prompts = result.runnable.get_prompts()
        if len(prompts) == 1:
            return prompts[0]
        names = []
    if len(names) != 1 or names[0] not in texts:
        raise SetupError(
            f"A hub entry is one prompt. Pass component=, one of {list(texts)}, or a prompt "
            "template in place of the result."
        )
    variables = placeholders(result.seed_candidate[names[0]])
    return PromptTemplate.from_template(_template(texts[names[0]], variables))


def _template(text: str, variables: tuple[str, ...]) -> str:
    """An f-string template that keeps the seed's variables and escapes every other brace."""
    tags = "|".join(map(re.escape, sorted(variables, key=len, reverse=True))) or "(?!)"
    return re.sub(
        f"({tags})|[{{}}]",
        lambda found: f"{{{found[1].strip('${} ')}}}" if found[1] else found[0] * 2,
        text,
    )
