"""Checks an optimizer's settings, and applies those that end a search."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any

from textopt_core.engine.search.search import Search
from textopt_core.errors import SetupError
from textopt_core.measurement.scale import RowScore


def require_values(settings: Any) -> None:
    """Refuse None for each field of a dataclass whose default is something else."""
    for setting in fields(settings):
        if getattr(settings, setting.name) is None and setting.default is not None:
            raise SetupError(f"{setting.name} cannot be None. Leave it out to get the default.")


def require_one_of(
    name: str, value: object, choices: Collection[str], *, or_function: bool = False
) -> None:
    """Refuse a setting that is none of the choices."""
    if not (isinstance(value, str) and value in choices) and not (or_function and callable(value)):
        known = ", ".join(map(repr, choices)) + " or a function" * or_function
        raise SetupError(f"{name} must be one of {known}, not {value!r}.")


def require_list(name: str, value: object, kind: type) -> None:
    """Refuse anything but a list with entries, all of one kind. A bare string is no list."""
    if not (isinstance(value, list | tuple) and value and all(isinstance(v, kind) for v in value)):
        raise SetupError(f"{name} must be a list of at least one {kind.__name__}, not {value!r}.")


def fitted(setting: int | None, default: int, *room: int) -> int:
    """An explicit setting as it is; else the default, shrunk to the room there is, down to 1."""
    return max(1, min(default, *room)) if setting is None else setting


def reflections_left(search: Search, cap: int | None) -> int:
    """How many more the optimizer's `max_reflection_calls` allows."""
    return sys.maxsize if cap is None else cap - search.reflections_used


def reached_cap(search: Search, reflections: int | None, **steps: int | None) -> str | None:
    """The name of the optimizer's own cap that ends the search now, if there is one."""
    for name, cap in steps.items():
        if cap is not None and search.iteration >= cap:
            return name
    return None if reflections_left(search, reflections) > 0 else "max_reflection_calls"


def perfect_score(search: Search, marks: Sequence[RowScore] = ()) -> str | None:
    """A stop reason if all these marks, by default the leader's, have the highest score."""
    marks = marks or search.marks(search.best)
    return "perfect_score" if all(map(search.scale.is_perfect, marks)) else None
