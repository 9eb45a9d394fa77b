"""Few-shot examples as messages, in the form in which the model must answer."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from textopt_core import Demo, format_demos, parse_demos
from textopt_core.integration import as_text
from textopt_langchain import private
from textopt_langchain.schemas import object_schema, output_schema, tool_name

DEMO = "textopt_demo"
"""Marks the messages of a demo in `response_metadata`, which is never sent to a model."""

# Providers allow only a few cache breakpoints in a request.
_CACHE_KEYS = {"cache_control", "cachePoint"}


def demo_messages(demo: Demo, questions: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A demo as plain turns. `fit_demos` gives the answer its form once the model is known."""
    answer = AIMessage(as_text(demo.output), response_metadata={DEMO: format_demos([demo])})
    return [*map(_question, questions), answer]


def fit_demos(messages: list[BaseMessage], arguments: Mapping[str, Any]) -> list[BaseMessage]:
    """The messages with each demo's answer as the JSON or the tool call that a model call asks for.

    A demo whose answer cannot take that form is left out.
    """
    tools = {tool_name(each): each for each in arguments.get("tools") or ()}
    schema = output_schema(arguments)
    is_forced = arguments.get("tool_choice") not in (None, "auto", "none", {"type": "auto"})
    is_forced |= private.STRUCTURED_OUTPUT in arguments  # Ollama has no `tool_choice`
    forced = next(iter(tools)) if is_forced and len(tools) == 1 and not schema else None
    schema = object_schema(tools[forced]) if forced else schema
    if not tools and not schema:
        return messages
    fitted: list[BaseMessage] = []
    for message in messages:
        if not (line := message.response_metadata.get(DEMO)):
            fitted.append(message)
            continue
        output = parse_demos(line)[0].output
        if calls := _tool_calls(output, tools):
            fitted += _tool_turns(calls, len(fitted))
        elif not schema:
            fitted.append(message)
        elif (fields := as_fields(output, schema)) is None:
            while fitted and fitted[-1].response_metadata.get(DEMO) == "":
                fitted.pop()
        elif forced:
            fitted += _tool_turns([{"name": forced, "args": fields}], len(fitted))
        else:
            fitted.append(AIMessage(json.dumps(fields, ensure_ascii=False)))
    return fitted


def as_fields(output: Any, schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """An answer as an object of a schema. A bare value goes into the one field that fits."""
    properties = schema.get("properties", {})
    with suppress(ValueError, TypeError):
        output = parsed if isinstance(parsed := json.loads(output), dict) else output
    if isinstance(output, dict) and output.keys() & properties.keys():
        return output

    def choices(field: Mapping[str, Any]) -> Any:
        referred = schema.get("$defs", {}).get(field.get("$ref", "").rpartition("/")[2], field)
        return referred.get("enum", ())

    listing = [name for name, each in properties.items() if output in choices(each)]
    options = (listing, list(properties), schema.get("required", ()))
    return next(({names[0]: output} for names in options if len(names) == 1), None)


def _tool_calls(output: Any, tools: Mapping[Any, Any]) -> list[dict[str, Any]]:
    calls = output if isinstance(output, list) else [output]
    are_calls = all(
        isinstance(each, dict)
        and isinstance(each.get("args"), dict)
        and str(each.get("name")) in tools
        for each in calls
    )
    return calls if are_calls else []


def _tool_turns(calls: Sequence[Mapping[str, Any]], position: int) -> list[BaseMessage]:
    """Providers require a result for each call, and Mistral an id of nine letters or digits."""
    numbered = [
        {"name": call["name"], "args": call["args"], "id": f"demo{position:03}{number:02}"}
        for number, call in enumerate(calls)
    ]
    results = [ToolMessage("Done.", tool_call_id=c["id"], name=c["name"]) for c in numbered]
    return [AIMessage("", tool_calls=numbered), *results]


def _question(message: BaseMessage) -> BaseMessage:
    content: Any = message.content
    if isinstance(content, list):
        blocks = (_uncached(each) if isinstance(each, dict) else each for each in content)
        content = [each for each in blocks if each != {}]
    extra = _uncached(message.additional_kwargs)
    return private.copy_with(
        message, content=content, additional_kwargs=extra, response_metadata={DEMO: ""}
    )


def _uncached(block: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in block.items() if key not in _CACHE_KEYS}
    return kept | {"extras": _uncached(kept["extras"])} if "extras" in kept else kept
