"""Prompts in JSON or YAML: a list of messages, `.prompt.yml`, and LangChain's saved prompts."""

from __future__ import annotations

import json
import re
import textwrap
from functools import partial
from typing import Any

from textopt_cli.data.objects import describe_json_error, load_yaml
from textopt_cli.prompts.document import Document, Message, spliced
from textopt_cli.prompts.langchain_files import is_langchain, langchain_messages
from textopt_core import SetupError

_ROLES = ("system", "developer", "user", "assistant", "tool")
# A YAML scalar's anchor and tag, and the header and indentation of a block.
_SCALAR = re.compile(
    r"(?P<properties>(?:[&!]\S*\s+)*)(?:[|>][-+\d]*(?P<comment>.*)\n(?: *\n)*(?P<indent> +))?"
)


def read_structured(text: str, is_json: bool) -> Document:
    value = _load_json(text) if is_json else load_yaml(text)
    rewrite = partial(_rewritten, text, is_json)
    if is_langchain(value):
        messages, has_roles = langchain_messages(value)
        return Document(messages, rewrite, has_roles)
    path, listed = (["messages"], value.get("messages")) if isinstance(value, dict) else ([], value)
    if not (isinstance(listed, list) and listed and all(map(_is_message, listed))):
        raise SetupError(
            'it must be a list of {"role": "system", "content": "..."}, an object with such a '
            "list as its messages, or a prompt that LangChain saved."
        )
    if unknown := [each["role"] for each in listed if each["role"].lower() not in _ROLES]:
        raise SetupError(f"it has the role {unknown[0]!r}. Use system, user or assistant.")
    messages = [
        Message(
            each.pop("role").lower(), each.pop("content"), fields=each, place=(*path, i, "content")
        )
        for i, each in enumerate(map(dict, listed))
    ]
    return Document(messages, rewrite, is_bare=is_json and not path)


def _load_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise SetupError(f"it is {describe_json_error(error)}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"it is not valid JSON: {error}.") from None


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(value.get(k), str) for k in ("role", "content")
    )


def _rewritten(text: str, is_json: bool, messages: list[Message]) -> str:
    """Only these scalars are replaced: a dump would change the layout."""
    from ruamel.yaml import YAML

    # JSON is YAML too, but for some characters. Only the places matter here.
    outline = re.sub(r"[^\n -~]", " ", text) if is_json else text
    root, parts = YAML(typ="safe", pure=True).compose(outline), []
    for message in messages:
        node = root
        for step in message.place:
            by_key = {} if isinstance(step, int) else {k.value: v for k, v in node.value}
            if isinstance(step, str) and step not in by_key:
                raise SetupError(f"its {step} is merged from another place.")
            node = by_key[step] if by_key else node.value[step]
        start = node.start_mark.index
        old = text[start : node.end_mark.index].rstrip()
        parts.append(((start, start + len(old)), _scalar(message.source, old)))
    return spliced(text, parts)


def _scalar(value: str, old: str) -> str:
    """A block stays a block. Any other scalar becomes a quoted one."""
    form = _SCALAR.match(old)
    assert form
    if not form["indent"]:
        return form["properties"] + json.dumps(value, ensure_ascii=False)
    header = "|" if value.endswith("\n") else "|-"
    lines = textwrap.indent(value.removesuffix("\n"), form["indent"], lambda line: line != "\n")
    return f"{form['properties']}{header}{form['comment']}\n{lines}"
