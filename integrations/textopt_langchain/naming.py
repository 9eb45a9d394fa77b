"""Derives a prompt's name, and whether it runs first or last, from its path in the runnable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableParallel, RunnableSequence
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from textopt_common import chat
from textopt_langchain import functions, objects, private
from textopt_langchain.walk import Node, Path

_NUMBERED_FIELDS = {"branches": "branch", "fallbacks": "fallback"}
_KEYED_FIELDS = {private.PARALLEL_STEPS, "runnables", "alternatives"}


def labels(prompts: Sequence[Node]) -> list[str]:
    """Distinct names: by node or key, and by variable where that is not enough."""
    places = [getattr(node.value, "name", None) or _place(node.path) for node in prompts]
    shared = Counter(places)
    return chat.numbered(
        (place if place and shared[place] == 1 else _joined([place, _variable(node.path)]))
        or f"step{number}"
        for number, (place, node) in enumerate(zip(places, prompts, strict=True), 1)
    )


def graph_nodes(path: Path) -> list[tuple[Any, str]]:
    """Each graph on the path, with the name of the node that the path enters."""
    return [
        (parent, path[index + 1].key)
        for index, (parent, key) in enumerate(path)
        if key == "nodes" and private.is_a(parent, "Pregel")
    ]


def graph_node(path: Path) -> str | None:
    """The name of the innermost graph node on the path."""
    return next((name for _, name in reversed(graph_nodes(path))), None)


def is_first(path: Path) -> bool:
    """Whether the prompt is given the runnable's own input."""
    steps = (key for parent, key in path if isinstance(parent, RunnableSequence))
    return _is_declared(path) and all(key == "first" for key in steps)


def is_final(path: Path, in_order: Sequence[Path]) -> bool:
    """Whether no other prompt runs after it or beside it, as far as can be told."""
    if any(isinstance(hop.parent, BaseTool) for hop in path):
        return False
    if len(in_order) > 1 and not all(private.ends_graph(*each) for each in graph_nodes(path)):
        return False
    is_later = False
    for other in in_order:
        if other is path:
            is_later = True
            continue
        pairs = enumerate(zip(path, other, strict=False))
        fork = next((i for i, (a, b) in pairs if a.key != b.key), 0)
        above = (hop.parent for hop in reversed(path[: fork + 1]))
        parent = next((each for each in above if isinstance(each, Runnable | FunctionType)), None)
        if isinstance(parent, RunnableSequence) and not is_later:
            continue
        is_choice = isinstance(parent, BaseModel) or private.is_a(parent, "Pregel")
        if isinstance(parent, RunnableParallel | RunnableSequence) or not is_choice:
            return False
    return True


def takes_demos(prompt: Any, path: Path) -> bool:
    """Whether a prompt can hold demos. That needs chat messages, and traced variables."""
    if path and isinstance(function := path[-1].parent, FunctionType):
        called = functions.usage(function.__code__).read_attributes
        if any(name.endswith("format_messages") for name in called):
            return False
    return hasattr(prompt, "messages") or feeds_chat_model(path)


def _is_declared(path: Path) -> bool:
    """Whether the path leads only through composed runnables, and through no function."""
    return all(isinstance(hop.parent, BaseModel | list | tuple | dict) for hop in path)


def _joined(words: Sequence[str]) -> str:
    return ".".join(dict.fromkeys(filter(None, words)))


def _place(path: Path) -> str:
    """The nodes, tools, names, keys and branches on the path to a prompt."""
    words: list[str] = []
    for index, (parent, key) in enumerate(path):
        if isinstance(parent, BaseTool):
            words = [parent.name]
        elif private.is_a(parent, "Pregel"):
            if key == "nodes" and (node := path[index + 1].key) != "__start__":
                is_agent = private.is_prebuilt_agent(parent, node)
                words += [] if is_agent and words else ["agent" if is_agent else node]
        elif isinstance(parent, BaseModel) and isinstance(parent, Runnable):
            config = getattr(parent, "config", None) or {}
            if index and (name := config.get("run_name") or parent.name):
                words.append(name)
            if key in _NUMBERED_FIELDS:
                words.append(f"{_NUMBERED_FIELDS[key]}{path[index + 1].key + 1}")
            elif key in _KEYED_FIELDS:
                words.append(str(path[index + 1].key))
            elif key == "default" and hasattr(parent, "branches"):
                words.append("default")
        elif objects.is_own(parent):
            words = []  # many nodes may share a module or an object, so the first says nothing
    return _joined(words)


def _variable(path: Path) -> str:
    """The last variable or attribute of the application on the path, or a key just under it."""
    name, is_named = "", False
    for hop in path:
        if isinstance(hop.parent, FunctionType):
            is_named = functions.is_application(hop.parent)
        elif isinstance(hop.parent, dict):
            is_named = is_named and isinstance(hop.key, str)
        else:
            is_named = objects.is_own(hop.parent) and hop.key != "__class__"
        name = hop.name if is_named else name
    return name


def feeds_chat_model(path: Path) -> bool:
    """Whether the very next step is a chat model, which takes messages as well as a string."""
    if path and isinstance(path[-1].parent, RunnableSequence) and path[-1].key == "first":
        step = path[-1].parent.steps[1]
    elif (
        len(path) > 1 and isinstance(path[-2].parent, RunnableSequence) and path[-2].key == "middle"
    ):
        step = path[-2].parent.steps[path[-1].key + 2]
    else:
        return False
    while inner := getattr(step, "bound", None) or getattr(step, "runnable", None):
        step = inner
    return isinstance(step, BaseChatModel)
