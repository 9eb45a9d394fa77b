"""Lets integrations adapt another library's objects without the core importing either."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


def converter(group: str, thing: object) -> Callable[..., Any] | None:
    """The entry point in `group` that is named after the package of one of `thing`'s classes."""
    if inspect.isroutine(thing):
        return None
    for kind in inspect.getmro(thing if isinstance(thing, type) else type(thing)):
        if convert := named_converter(group, kind.__module__.partition(".")[0]):
            return convert
    return None


def named_converter(group: str, package: str) -> Callable[..., Any] | None:
    registered = _entry_points(group)
    return registered[package].load() if package in registered.names else None


@cache
def _entry_points(group: str) -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group=group)
