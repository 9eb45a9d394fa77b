"""The reasons of its own for which a search ends. The run's budgets are the engine's."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from textopt_core.engine.scale import Mark
from textopt_core.engine.search import Search


def reflections_left(search: Search, cap: int | None) -> int:
    """How many more the optimizer's `max_reflection_calls` allows."""
    return sys.maxsize if cap is None else cap - search.reflections_used


def reached_cap(search: Search, reflections: int | None, **steps: int | None) -> str | None:
    """The name of the optimizer's own cap that ends the search now, if there is one."""
    for name, cap in steps.items():
        if cap is not None and search.iteration >= cap:
            return name
    return None if reflections_left(search, reflections) > 0 else "max_reflection_calls"


def unbeatable(search: Search, marks: Sequence[Mark] = ()) -> str | None:
    """A stop reason if all these marks, by default the leader's, have the highest score."""
    marks = marks or search.marks(search.best)
    return "perfect_score" if all(map(search.scale.is_perfect, marks)) else None
