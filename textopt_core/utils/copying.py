"""Copies a row for the user's code, which may change what it is given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import is_dataclass
from types import MappingProxyType, NoneType
from typing import Any

_IMMUTABLE = frozenset((str, int, float, bool, bytes, NoneType))


def copied(datum: Any) -> Any:
    """A deep copy. It shares only what cannot be copied, such as a lock or a connection."""
    if type(datum) is dict and _IMMUTABLE.issuperset(map(type, datum.values())):
        return datum.copy()  # most rows are flat, and this is far faster
    if isinstance(datum, MappingProxyType):
        return MappingProxyType(copied(dict(datum)))
    try:
        return deepcopy(datum)
    except Exception:
        shared = {id(each): each for each in _uncopyable(datum, set(), is_row=True)}
    try:
        return deepcopy(datum, shared)
    except Exception:
        return datum


def _uncopyable(value: Any, seen: set[int], *, is_row: bool = False) -> Iterator[Any]:
    """The parts of a value that cannot be deep-copied.

    Only containers and records are searched, because a partly copied client would not work.
    """
    if id(value) in seen:
        return
    seen.add(id(value))
    is_record = is_row or is_dataclass(value) or hasattr(type(value), "model_fields")
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
    elif is_record and hasattr(value, "__dict__"):
        parts = vars(value).values()
    else:
        parts = []
        try:
            deepcopy(value)
        except Exception:
            yield value
    for part in parts:
        yield from _uncopyable(part, seen)
