"""Separates a model's answer from its reasoning."""

from __future__ import annotations

import copy
import re
from typing import Any

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_BLOCK = re.compile(
    # A block that opens the reply. If it is never closed, the reply was cut off before its answer.
    rf"\A\s*(?:<(?P<tag>{_TAG})>.*?(?:</(?P=tag)>|\Z)"
    r"|\[THINK\].*?(?:\[/THINK\]|\Z)"  # Mistral
    r"|◁think▷.*?(?:◁/think▷|\Z)"  # Kimi
    r"|<\|channel\|>analysis.*?(?:<\|channel\|>final<\|message\|>|\Z)"  # gpt-oss
    # Some chat templates put the opening tag in the prompt, so that only the closing one shows.
    r"|(?:(?!<think(?:ing)?>).)*?</think(?:ing)?>)\s*"
    r"|^[ \t]*<(?P<later>think|thinking)>.*?</(?P=later)>\s*",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)
_ANY_TAG = re.compile(r"[<\[◁](?:/?(?:\w+:)?(?:think|thought|reasoning)|\|channel)", re.IGNORECASE)
# The types of content blocks, each with the fields that may hold its content.
_TEXT_TYPES = {"text": {"text"}, "output_text": {"text"}}
_BLOCK_TYPES = _TEXT_TYPES | {
    "thinking": {"thinking"},
    "redacted_thinking": {"data"},
    "reasoning": {"reasoning", "summary"},
    "reasoning_content": {"reasoning_content"},
}


def without_reasoning(output: Any, depth: int = 8) -> Any:
    """An output without the reasoning blocks in its texts and messages, at any depth.

    The output is never modified. If it has no reasoning, the same object is returned.
    """
    if isinstance(output, str):
        has_bracket = any(each in output for each in "<[◁")  # far faster than the pattern
        while (
            has_bracket and _ANY_TAG.search(output) and (answer := _BLOCK.sub("", output)) != output
        ):
            output = answer
        return output
    if depth == 0:  # an output may contain itself
        return output
    if type(output) is list:
        kept = text_blocks(output)
        items = [without_reasoning(each, depth - 1) for each in (output if kept is None else kept)]
        return output if [*map(id, items)] == [*map(id, output)] else items
    fields = output if isinstance(output, dict) else _content_field(output)
    changes = {
        name: answer
        for name, value in fields.items()
        if (answer := without_reasoning(value, depth - 1)) is not value
    }
    if changes:
        output = copy.copy(output)
        (output if isinstance(output, dict) else vars(output)).update(changes)
    return output


def text_blocks(content: Any) -> list[Any] | None:
    """The text blocks in a list of text and reasoning blocks. None for any other value."""
    if not isinstance(content, list) or not content or not all(map(_type_of, content)):
        return None
    return [block for block in content if _type_of(block) in _TEXT_TYPES]


def _type_of(block: Any) -> str | None:
    """The type of a content block, or None for other values, even if they have a `type` field."""
    fields = block if isinstance(block, dict) else getattr(block, "__dict__", {})
    kind = str(fields.get("type"))
    return kind if fields.keys() & _BLOCK_TYPES.get(kind, ()) else None


def _content_field(output: Any) -> dict[str, Any]:
    attributes = getattr(output, "__dict__", {})
    return {"content": attributes["content"]} if "content" in attributes else {}
