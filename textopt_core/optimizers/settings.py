"""Checks optimizers' settings, and fits their defaults to a task."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import fields
from typing import Any

from textopt_core.protocols.errors import SetupError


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
