"""Checks the options that users pass, and names options in messages."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textopt_core.errors import SetupError

if TYPE_CHECKING:
    pass


def require_at_least(least: float, **settings: float | None) -> None:
    """Refuse any of the settings that is given and is not a number of at least `least`."""
    kind, noun = (int, "a whole number") if isinstance(least, int) else (int | float, "a number")
    for name, value in settings.items():
        if value is None:
            continue
        if isinstance(value, bool) or not isinstance(value, kind) or not value >= least:
            raise SetupError(f"{name} must be {noun} of at least {least:g}, not {value!r}.")
