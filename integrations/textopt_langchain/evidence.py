"""Groups a rollout's model calls with the tool calls and retrievals that belong to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage

from textopt_core import Step
from textopt_langchain.tracing import TracedCall, TraceHandler, conversation, readable, text_of


class Trace(list[Step]):
    """The steps of a rollout, as the metric gets them."""

    def __init__(self, steps: Sequence[Step], seen: TraceHandler) -> None:
        super().__init__(steps)
        self._seen = seen

    @cached_property
    def calls(self) -> list[dict[str, Any]]:
        """Every model, tool and retriever call, whoever made it, in the order of their starts."""
        return [call.shown() for call in self._seen.calls.values()]


class Exchange(NamedTuple):
    """An agent loop: its first model call, its last answer and the other calls in between."""

    first: TracedCall
    answer: Any
    calls: tuple[dict[str, Any], ...]

    @property
    def asked(self) -> Any:
        """The conversation without its instructions."""
        turns = [message for message in self.first.input if message.type != "system"]
        return readable(turns[0]) if len(turns) == 1 else conversation(turns) or None


def exchanges(models: Sequence[TracedCall], seen: TraceHandler) -> list[Exchange]:
    loops: list[list[TracedCall]] = []
    for call in models:
        for loop in loops:
            if _follows(call, loop[-1]):
                loop.append(call)
                break
        else:
            loops.append([call])
    others = [call for call in seen.calls.values() if call.kind != "model"]
    return [
        Exchange(loop[0], readable(loop[-1].output), _shown(loop, others, seen)) for loop in loops
    ]


def _shown(
    loop: Sequence[TracedCall], others: Sequence[TracedCall], seen: TraceHandler
) -> tuple[dict[str, Any], ...]:
    if not others:
        return ()
    related = dict.fromkeys(call for model in loop for call in _related(model, others, seen))
    return tuple(call.shown() for call in related)


def _follows(call: TracedCall, earlier: TracedCall) -> bool:
    """Whether a call carries the result of a tool that the earlier one asked for."""
    asked = _requests(earlier)
    return any(isinstance(each, ToolMessage) and each.tool_call_id in asked for each in call.input)


def _requests(model: TracedCall) -> list[str]:
    return [each["id"] for each in getattr(model.output, "tool_calls", ()) if each["id"]]


def _related(
    model: TracedCall, others: Sequence[TracedCall], seen: TraceHandler
) -> Iterator[TracedCall]:
    """The calls that a model requested or read the result of, and the chain steps beside it."""
    for call in others:
        if call.kind == "step":
            if model.parent and (
                call.parent == model.parent or call is seen.calls.get(model.parent)
            ):
                yield call
        elif call.request_id is None and _passes_text(call, model):
            yield call
    for request in _requests(model):
        yield from (call for call in others if call.request_id == request)


def _passes_text(call: TracedCall, model: TracedCall) -> bool:
    """Whether the model was sent some of a call's result, or wrote its argument."""
    sent = "\n".join(map(text_of, model.input))
    results, answer = list(_strings(readable(call.output))), readable(model.output)
    if not results:  # that nothing was found is evidence too
        return call.node == model.node
    written = set(_strings(answer))
    return any(text in sent for text in results) or not written.isdisjoint(_strings(call.input))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
    elif value is not None and (text := str(value).strip()):
        yield text
