"""Records the input and the output of each call in a rollout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.prompt_values import PromptValue

from textopt_langchain.private import HIDDEN_TAG
from textopt_langchain.usage import UsageHandler

SITE = "textopt_prompt"
"""The metadata key under which a prompt's runs carry the number of its site."""


def text_of(message: BaseMessage) -> str:
    return message.content if type(message.content) is str else str(message.text)


def readable(output: Any) -> Any:
    """An output without the ids and timings of its messages, which differ on every call."""
    if type(output) is str:
        return output
    if type(output) is dict:
        return {key: readable(value) for key, value in output.items()}
    if isinstance(output, BaseMessage):
        if isinstance(output, AIMessage) and output.tool_calls:
            return [{"name": call["name"], "args": call["args"]} for call in output.tool_calls]
        return text_of(output)
    if isinstance(output, Document):
        return output.page_content
    return [readable(each) for each in output] if type(output) is list else output


def conversation(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    return [{message.type: readable(message)} for message in messages]


@dataclass(eq=False)
class PromptUse:
    """One run of a prompt. `site` is None unless it is one of the copies that we marked."""

    site: int | None
    serialized: Any
    variables: Any
    parent: UUID | None
    is_paired: bool = False
    value: PromptValue | None = None
    rendered: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class TracedCall:
    """One run of a model, a tool, a retriever or a chain step."""

    kind: Literal["model", "tool", "retriever", "step"]
    name: str
    input: Any
    node: str | None
    parent: UUID | None
    output: Any = None
    request_id: str | None = None
    prompt: PromptUse | None = None
    tools: Sequence[Any] = ()

    def shown(self) -> dict[str, Any]:
        """The call as reflection and the metric see it."""
        given = conversation(self.input) if self.kind == "model" else readable(self.input)
        return {self.kind: self.name, "input": given, "output": readable(self.output)}


class TraceHandler(UsageHandler):
    """Records the calls of a rollout.

    A prompt's metadata does not reach the model's run, so they are paired by what was sent.
    """

    def __init__(self, inputs: Sequence[Any], chain_steps: bool = False) -> None:
        super().__init__()
        self.inputs = inputs
        self.calls: dict[UUID, TracedCall] = {}
        self._chain_steps = chain_steps
        self._prompts: dict[UUID, PromptUse] = {}
        self._rendered: dict[int, PromptUse] = {}  # by the `id` of the value, which each keeps
        self._receivers: dict[UUID, TracedCall] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        self.note_start(run)
        if run.get("run_type") == "prompt":
            site = (run.get("metadata") or {}).get(SITE)
            self._prompts[run["run_id"]] = PromptUse(
                site, serialized, inputs, run.get("parent_run_id")
            )
        elif self._chain_steps and HIDDEN_TAG not in (run.get("tags") or ()):
            self._start("step", serialized, inputs, run)
        if use := self._rendered.get(id(inputs)):
            receiver = _call("model", serialized, inputs.to_messages(), run)
            receiver.prompt = use
            self._receivers[run["run_id"]] = receiver

    def add_unseen_models(self) -> None:
        """Count as a model each step that took a prompt which no LangChain model went on with.

        That is how a function that calls a provider's own client looks.
        """
        if not self._receivers:
            return
        busy = {call.parent for call in self.calls.values() if call.kind == "model"}
        for run_id, call in self._receivers.items():
            if call.prompt and not call.prompt.is_paired and not busy & {run_id, call.parent}:
                call.prompt.is_paired = True
                self.calls[run_id] = call

    def on_chain_end(self, outputs: Any, **run: Any) -> None:
        if (use := self._prompts.get(run["run_id"])) and isinstance(outputs, PromptValue):
            use.value, self._rendered[id(outputs)] = outputs, use
            use.rendered = [each.content for each in outputs.to_messages()]
        if self._chain_steps or self._receivers:
            self._end(outputs, run)

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        given = [HumanMessage(each) if isinstance(each, str) else each for each in messages[0]]
        call = self._start("model", serialized, given, run)
        call.name = self.start_model(serialized, run)
        call.tools = (run.get("invocation_params") or {}).get("tools") or ()
        call.prompt = self._maker(call)
        if call.prompt:
            call.prompt.is_paired = True

    def on_answer(self, generation: Any, run: dict[str, Any]) -> None:
        self.calls[run["run_id"]].output = getattr(generation, "message", generation.text)

    def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        self.note_start(run)
        given = input_str if run.get("inputs") is None else run["inputs"]
        self._start("tool", serialized, given, run).request_id = run.get("tool_call_id")

    def on_tool_end(self, output: Any, **run: Any) -> None:
        if isinstance(output, ToolMessage):  # older releases give no id at the start
            self.calls[run["run_id"]].request_id = output.tool_call_id
        self._end(output, run)

    def on_tool_error(self, error: BaseException, **run: Any) -> None:
        self._end(f"It raised {type(error).__name__}: {error}", run)
        self.note_escape(run)

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        self.note_start(run)
        self._start("retriever", serialized, query, run)

    def on_retriever_end(self, documents: Any, **run: Any) -> None:
        self._end(list(documents), run)

    def on_retriever_error(self, error: BaseException, **run: Any) -> None:
        self.note_escape(run)

    def _maker(self, call: TracedCall) -> PromptUse | None:
        """The prompt run whose messages a model call was sent."""
        sent = [message.content for message in call.input]
        uses = list(self._rendered.values())  # nodes in other threads may add to it meanwhile
        fitting = [u for u in uses if u.rendered and all(m in sent for m in u.rendered)]
        if len(fitting) < 2:
            return fitting[0] if fitting else None
        # Two prompts may render alike. Of equals, the latest wins.
        return max(reversed(fitting), key=lambda u: (u.parent == call.parent, not u.is_paired))

    def _start(self, kind: Any, serialized: Any, given: Any, run: dict[str, Any]) -> TracedCall:
        call = self.calls[run["run_id"]] = _call(kind, serialized, given, run)
        return call

    def _end(self, output: Any, run: dict[str, Any]) -> None:
        for calls in (self.calls, self._receivers):
            if call := calls.get(run["run_id"]):
                call.output = output


def _call(kind: Any, serialized: Any, given: Any, run: dict[str, Any]) -> TracedCall:
    name = run.get("name") or (serialized or {}).get("name") or kind
    node = (run.get("metadata") or {}).get("langgraph_node")
    return TracedCall(kind, name, given, node, run.get("parent_run_id"))
