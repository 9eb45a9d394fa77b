"""The prompts that LangChain writes with `dumps` or `save`.

LangChain's loaders cannot say where in the file a template is, and refuse Jinja.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from textopt_cli.prompts.document import Language, Message
from textopt_cli.prompts.languages import template_of
from textopt_core import SetupError

_LANGUAGES: dict[str, Language] = {"f-string": "f-string", "jinja2": "jinja2", "mustache": "html"}
_ROLES = {"System": "system", "Human": "user", "AI": "assistant"}

_Path = tuple[str | int, ...]


def is_langchain(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {"lc", "_type", "template"})


def langchain_messages(saved: Mapping[str, Any]) -> tuple[list[Message], bool]:
    """The messages, and whether they have roles."""
    try:
        fields, path = _fields(saved, ())
        if files := [name for name, file in fields.items() if name.endswith("_path") and file]:
            raise SetupError(f"its {files[0]} names another file. Put that file's text in it.")
        if "messages" in fields:
            defaults = fields.get("partial_variables") or {}
            listed = enumerate(fields["messages"])
            return [_message(m, (*path, "messages", i), defaults) for i, m in listed], True
        if "example_prompt" in fields:
            return [_few_shot(fields, path)], False
        return [_template("system", fields, path, "template")], False
    except SetupError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SetupError(
            "it is not a LangChain prompt of text messages and inline examples. Load it in Python, "
            "and name the chain as app.py:chain."
        ) from None


def _fields(saved: Mapping[str, Any], path: _Path) -> tuple[Mapping[str, Any], _Path]:
    return (saved["kwargs"], (*path, "kwargs")) if "lc" in saved else (saved, path)


def _message(saved: Mapping[str, Any], path: _Path, defaults: Mapping[str, Any]) -> Message:
    kind = saved["id"][-1].partition("Message")[0]
    fields, path = _fields(saved, path)
    if name := fields.get("variable_name"):  # a MessagesPlaceholder
        optional: dict[str, Any] = {name: []} if fields.get("optional") else {}
        return Message("user", f"{{{name}}}", "f-string", optional, kind="history")
    role = fields.get("role") or _ROLES[kind]
    if "prompt" not in fields:
        return Message(role, _text(fields["content"]), "verbatim", place=(*path, "content"))
    message = _template(role, *_fields(fields["prompt"], (*path, "prompt")), "template")
    return replace(message, defaults={**message.defaults, **defaults})


def _template(role: str, fields: Mapping[str, Any], path: _Path, name: str) -> Message:
    language = _LANGUAGES[fields.get("template_format", "f-string")]
    defaults = fields.get("partial_variables") or {}
    return Message(role, _text(fields.get(name)), language, defaults, place=(*path, name))


def _few_shot(fields: Mapping[str, Any], path: _Path) -> Message:
    """Its prefix is the instruction. The examples and the suffix follow as they are."""
    form = _template("system", *_fields(fields["example_prompt"], ()), "template")
    template = template_of(form.source, form.language)
    examples = [str(template.render(template.text, each)) for each in fields["examples"]]
    separator = fields.get("example_separator", "\n\n")
    prefix = _template("system", {"prefix": ""} | dict(fields), path, "prefix")
    tail = separator.join(filter(None, [*examples, fields["suffix"]]))
    return replace(prefix, tail=separator * bool(prefix.source) + tail)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value
