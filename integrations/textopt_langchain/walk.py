"""Traverses the objects that a runnable refers to, and copies it with some of them replaced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias

from textopt_langchain import functions, objects

_ATOMS = {str, bytes, int, float, bool, type(None)}


class Hop(NamedTuple):
    """One step down from `parent`, by a field's name, a key, an index or a function's variable."""

    parent: Any
    key: Any

    @property
    def name(self) -> Any:
        return self.key.name if isinstance(self.key, functions.Variable) else self.key


Path: TypeAlias = tuple[Hop, ...]


@dataclass
class Node:
    """One object. `path` is the first path to it, and `holders` has the last step of each path."""

    value: Any
    path: Path
    parts: dict[Any, Any]
    holders: list[Hop] = field(default_factory=list)
    hazard: str | None = None


@dataclass
class Changes:
    """Objects to replace wherever they are held, and parts to set, both by the object's `id`."""

    swaps: dict[int, Any] = field(default_factory=dict)
    edits: dict[int, dict[Any, Any]] = field(default_factory=dict)

    def edit(self, hop: Hop, value: Any) -> None:
        self.edits.setdefault(id(hop.parent), {})[hop.key] = value


class Walk:
    """Every object under `root`, in the order in which they are held.

    Args:
        copy_objects: Also copy those of the application's objects whose attributes change.
    """

    def __init__(self, root: Any, *, copy_objects: bool = False) -> None:
        self.root = root
        self._nodes: dict[int, Node] = {}
        read: set[str] = set()
        # Each attribute that is found to be read can lead to more code.
        while not self._nodes or not read.issuperset(self._names("read_attributes")):
            read.update(self._names("read_attributes"))
            self._nodes = _explore(root, read)
        assigned = set(self._names("set_attributes"))
        for node in self._nodes.values():
            if type(node.value) is FunctionType:
                node.hazard = functions.hazard(node.value)
            elif node.parts and not copy_objects:
                node.hazard = objects.hazard(node.value, assigned)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._nodes.values())

    def of_type(self, *kinds: type) -> list[Node]:
        return [node for node in self if issubclass(type(node.value), kinds)]

    def obstacle(self, values: Iterable[Any]) -> str | None:
        """Why `rebuild` could not bring a change of these objects to all that use them."""
        above = self._above(map(id, values))
        return next(filter(None, (self._nodes[each].hazard for each in above)), None)

    def rebuild(self, changes: Changes) -> Any:
        """The root with the changes. Only what leads to one is copied; the rest is shared.

        An object with a hazard is never copied, so it keeps its old parts.
        """
        above = self._above([*changes.swaps, *changes.edits])
        made = {each: self._nodes[each].value for each in above if self._nodes[each].hazard}
        stale: dict[int, dict[Any, Any]] = defaultdict(dict)
        for each in above:
            for holder, key in () if each in made else self._nodes[each].holders:
                stale[id(holder)][key] = self._nodes[each].value

        def make(old: Any) -> Any:
            if (each := id(old)) not in made:
                new = {key: partial(make, part) for key, part in stale[each].items()}
                new |= {k: partial(_same, v) for k, v in changes.edits.get(each, {}).items()}
                base, announce = changes.swaps.get(each, old), partial(made.__setitem__, each)
                made[each] = objects.remake(base, new, announce) if new else base
            return made[each]

        return make(self.root)

    def _above(self, ids: Iterable[int]) -> dict[int, None]:
        """These objects and those that lead to them, as far as the first with a hazard."""
        found, waiting = dict[int, None](), list(ids)
        while waiting:
            if (each := waiting.pop()) not in found:
                found[each] = None
                if not self._nodes[each].hazard:
                    waiting += (id(hop.parent) for hop in self._nodes[each].holders)
        return found

    def _names(self, use: str) -> Iterator[str]:
        for node in self.of_type(FunctionType):
            if functions.is_application(node.value):
                yield from getattr(functions.usage(node.value.__code__), use)


def _same(value: Any) -> Any:
    return value


def _explore(root: Any, attributes: set[str]) -> dict[int, Node]:
    nodes: dict[int, Node] = {}
    waiting: list[tuple[Any, Path]] = [(root, ())]
    while waiting:
        value, path = waiting.pop()
        if id(value) not in nodes:
            parts = objects.parts(value, attributes)
            nodes[id(value)] = Node(value, path, parts)
            waiting += (
                (part, (*path, Hop(value, key)))
                for key, part in reversed(parts.items())
                if type(part) not in _ATOMS
            )
        nodes[id(value)].holders += path[-1:]
    return nodes
