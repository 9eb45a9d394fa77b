"""Finds and fills in the `{variables}` of prompt templates."""

from __future__ import annotations

import re
from collections.abc import Iterable

_PLACEHOLDER = re.compile(r"\{\{\s*[^\W\d][\w.]*\s*\}\}|\$?\{[^\W\d]\w*\}")


def placeholders(text: str) -> tuple[str, ...]:
    """What looks like a variable in a text whose template language is unknown."""
    return tuple(dict.fromkeys(_PLACEHOLDER.findall(text)))


def lost_tags(tags: Iterable[str], text: str) -> str | None:
    """A reason for rejection that names the tags missing from `text`, if any are."""
    lost = [tag for tag in tags if tag not in text]
    return f"it lost the template variable {', '.join(lost)}" if lost else None


def fill(text: str, /, **values: object) -> str:
    """Replace each `{name}` that has a value. Unlike `str.format`, leave all other braces alone."""
    return re.sub(r"\{(\w+)\}", lambda tag: str(values.get(tag[1], tag[0])), text)
