"""The interface to a text model, such as the reflection model or a judge."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from textopt_core.errors import SetupError
from textopt_core.utils.plugins import converter

TextModel: TypeAlias = Callable[[str], Any]
"""Takes a prompt and returns text, content blocks or a `Reply`. Sync or async.

If its attribute `takes_content_blocks` is True, a prompt that has images or PDFs comes as a list of
content blocks in OpenAI's form.
"""

# The providers' names for the field that says why a reply ended, and its values for a reply that
# was cut off, refused, filtered or broken off. Local servers make up their own for a normal end.
_FINISH_FIELDS = (
    "finish_reason",
    "finishReason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "status",
)
_UNFINISHED = re.compile(
    "length|max_.*tokens|context_window|incomplete|pause|filter|refusal|guardrail|safety"
    "|recitation|prohibited|blocklist|spii|malformed|error|failed|^(other|language)$"
)


def is_unfinished(fields: Mapping[str, Any]) -> bool:
    """Whether the fields of a reply say that the model did not end it by itself."""
    return any(_UNFINISHED.search(str(fields.get(name)).lower()) for name in _FINISH_FIELDS)


class Reply(str):
    """A text model's answer that also says whether a token limit or a filter cut it off."""

    truncated: bool

    def __new__(cls, text: str, *, truncated: bool = False) -> Reply:
        reply = super().__new__(cls, text)
        reply.truncated = truncated
        return reply


@dataclass(frozen=True)
class ReflectionRequest:
    """All that a prompt builder or a custom proposer needs to revise one component.

    Attributes:
        component: The component's name.
        text: Its current text, never cut.
        records: What it was given and produced on some training rows, with the scores.
        evidence: The records as text, within the limit on characters.
        rejected: Earlier revisions of this text that did not help.
        variables: The template tags that the new text must keep.
        max_length: The most characters that the new text may have.
        guidance: The user's own advice to the reflection model.
        examples: Training rows with their reference answers, as text. They were not run.
        system: What the text is for: the models that the system calls, and its other texts.
        seed_text: The user's own text for this component, whose sentences should stay.
        goal: The objective and the constraints, in words. Empty for the mean score alone.
    """

    component: str
    text: str
    records: tuple[Mapping[str, Any], ...] = ()
    evidence: str = ""
    rejected: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    max_length: int | None = None
    guidance: str | None = None
    examples: str = ""
    system: str = ""
    seed_text: str = ""
    goal: str = ""


PromptBuilder: TypeAlias = Callable[[ReflectionRequest], str]


def as_text_model(model: Any) -> TextModel:
    """Accept a function, or a model of any library that an integration adapts."""
    if convert := converter("textopt.text_models", model):
        model = convert(model)
    if not callable(model):
        raise SetupError(
            "A text model is a function from a prompt to text, a LangChain chat model or a "
            f'textopt_litellm.LiteLLMModel("provider/name"), not {type(model).__name__}.'
        )
    text_model: TextModel = model
    return text_model


def as_reply(answer: Any) -> Reply:
    """The text in a text model's answer. Reasoning blocks and other content are left out."""
    if isinstance(answer, Reply):
        return answer
    if answer is None or isinstance(answer, str):
        return Reply(answer or "")
    if isinstance(answer, list | tuple):
        return Reply("".join(map(_block_text, answer)))
    raise TypeError(f"a text model must return text, not {type(answer).__name__}")


def _block_text(block: Any) -> str:
    if isinstance(block, str):
        return block
    fields = block if isinstance(block, Mapping) else getattr(block, "__dict__", {})
    is_text = fields.get("type", "text") in ("text", "output_text")
    return str(fields.get("text") or "") if is_text else ""
