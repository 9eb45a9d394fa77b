"""Replaces the seed's texts with a candidate's in the messages of a model call."""

from __future__ import annotations

import enum
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from pydantic import BaseModel

from textopt_core.integration import digest
from textopt_langchain.patterns import Occurrence, Span, TextPattern, occurrences
from textopt_langchain.schemas import Description

_DEEPEST_DATA = 8


class Extent(enum.IntEnum):
    """How much of a message a text makes up."""

    WHOLE = 0
    PART = 1
    FIELD = 2  # It is the value of a field in another text.


@dataclass(frozen=True)
class MessageText:
    """How a string of the application is recognized in a message.

    Attributes:
        patterns: The seed, and the other forms in which the application may send it.
        role: That of the message, "system" or "human". None stands for both.
    """

    patterns: tuple[TextPattern, ...]
    role: str | None
    extent: Extent

    @property
    def text(self) -> str:
        return self.patterns[0].text

    @cached_property
    def key(self) -> str:
        return digest(self.text)


@dataclass
class RunData:
    """The strings that entered a run from outside its code. They are never taken for prompts.

    Attributes:
        system: The contents of the system messages among them.
    """

    strings: set[str] = field(default_factory=set)
    system: set[str] = field(default_factory=set)
    has_history: bool = False

    def add(self, value: Any, *, only_messages: bool = False, depth: int = _DEEPEST_DATA) -> None:
        parts: Collection[Any] = ()
        if isinstance(value, str):
            self.strings.update(() if only_messages else [value.strip()])
        elif isinstance(value, BaseMessage):
            self.add([value.content, getattr(value, "tool_calls", ())])
            self.system.update([value.text.strip()] if role_of(value) == "system" else ())
        elif isinstance(value, Mapping | list | tuple):
            parts = list(value.values() if isinstance(value, Mapping) else value)
            if any(type(each) is str and each in ("system", "developer") for each in parts):
                self.system.update(each.strip() for each in parts if isinstance(each, str))
        elif isinstance(value, BaseModel | Document) or hasattr(value, "__dataclass_fields__"):
            parts = list(getattr(value, "__dict__", {}).values())
        for each in parts if depth else ():
            self.add(each, only_messages=only_messages, depth=depth - 1)

    def spans(self, sent: str, role: str) -> list[Span]:
        """Where they stand in a message. A system message starts with data only if it is data."""
        return [
            span
            for text in list(self.strings)  # nodes in other threads may add to it meanwhile
            if text
            for span in occurrences(text, sent, 0, len(sent))
            if role != "system" or text in self.system or sent[: span[0]].strip()
        ]


Target: TypeAlias = MessageText | Description


class Rewriter(BaseCallbackHandler):
    """A candidate's texts, carried to each model call by the config of a run.

    As a callback handler, it records the data of each run: its input, the conversation that it
    continues, and what its tools, retrievers and models return.

    Attributes:
        texts: The text to send for each target, also for those that keep the seed's.
        created: Of two that have a text for the same target, the later one decides.
    """

    run_inline = True

    def __init__(self, texts: Mapping[Target, str]) -> None:
        self.texts, self.created = texts, time.monotonic_ns()
        self.data: dict[UUID | None, RunData] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        if (data := self.data.get(run.get("parent_run_id"))) is None:
            (data := RunData()).add(inputs)
        elif not data.has_history and "langsmith:hidden" not in (run.get("tags") or ()):
            data.has_history = True  # the first node's state has the checkpointed messages
            data.add(inputs, only_messages=True)
        self.data[run["run_id"]] = data

    def on_tool_start(self, serialized: Any, input_str: Any, **run: Any) -> None:
        self.data[run["run_id"]] = self.data.get(run.get("parent_run_id")) or RunData()

    def on_retriever_start(self, serialized: Any, query: Any, **run: Any) -> None:
        self.on_tool_start(serialized, query, **run)

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        """Without this method, LangChain would convert the messages for `on_llm_start`."""

    def on_llm_end(self, response: LLMResult, **run: Any) -> None:
        if data := self.data.get(run.get("parent_run_id")):
            data.add([getattr(g, "message", g.text) for each in response.generations for g in each])

    def on_tool_end(self, output: Any, **run: Any) -> None:
        if data := self.data.pop(run["run_id"], None):
            data.add(output)

    def on_retriever_end(self, documents: Any, **run: Any) -> None:
        self.on_tool_end(documents, **run)

    def _forget(self, outcome: Any, **run: Any) -> None:
        self.data.pop(run["run_id"], None)

    on_chain_end = on_chain_error = on_tool_error = on_retriever_error = _forget  # type: ignore[assignment]


def role_of(message: BaseMessage) -> str:
    role = getattr(message, "role", message.type)
    return {"developer": "system", "user": "human"}.get(role, role)


class MessageRewrite:
    """One text of a message, with each of the seed's templates in it rendered from the candidate.

    Attributes:
        found: The values of the fields of each target that it holds, by the target's key.
    """

    def __init__(
        self, sent: str, role: str, texts: Mapping[MessageText, str], data: RunData
    ) -> None:
        self._sent, self._role, self._texts, self._data = sent, role, texts, data
        # An outer text must be matched before those in its fields, and a long one before its parts.
        self._targets = sorted(
            (each for each in texts if each.role in (None, role)),
            key=lambda each: (each.extent, -sum(map(len, each.patterns[0].parts[::2]))),
        )
        self.found: dict[str, dict[str, str]] = {}
        self.text = self._rewrite((0, len(sent)), is_all=True)

    def _rewrite(self, within: Span, *, is_all: bool = False) -> str:
        sent = self._sent
        for target, pattern, found in self._occurrences(within, is_all=is_all):
            (start, end), fields = self._bounded(target, found)
            values, new = [self._rewrite(each) for each in fields], self._texts[target]
            self.found[target.key] = dict(zip(pattern.parts[1::2], values, strict=True))
            if new == target.text:
                new = pattern.text
            before, after = self._rewrite((within[0], start)), self._rewrite((end, within[1]))
            if is_all and (before, after) == pattern.margins:
                return pattern.render(new, values)
            return before + pattern.render(new.strip(), values) + after
        return sent[slice(*within)]

    def _occurrences(
        self, within: Span, *, is_all: bool = False
    ) -> Iterator[tuple[MessageText, TextPattern, Occurrence]]:
        for target in self._targets if within[0] < within[1] else ():
            whole = target.extent is Extent.WHOLE
            for pattern in target.patterns if is_all or not whole else ():
                if found := pattern.find(self._sent, within, self._is_data, whole=whole):
                    yield target, pattern, found

    def _bounded(self, target: MessageText, found: Occurrence) -> Occurrence:
        """A field at the end of one part of a message ends where the next part starts."""
        (start, end), fields = found
        if target.extent is Extent.WHOLE or not fields or fields[-1][1] != end:
            return found
        value = fields[-1][0]
        later = (o.span[0] for t, _, o in self._occurrences(fields[-1]) if t.extent is Extent.PART)
        if (cut := min(later, default=end)) < end:
            end = value + len(self._sent[value:cut].rstrip())
        return Occurrence((start, end), [*fields[:-1], (value, end)])

    def _is_data(self, span: Span) -> bool:
        return any(start <= span[0] and span[1] <= end for start, end in self._data_spans)

    @cached_property
    def _data_spans(self) -> list[Span]:
        return self._data.spans(self._sent, self._role)
