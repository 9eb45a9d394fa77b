"""Checks the texts that a user hands to an integration, to put into their own system."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from textopt_core.protocols.errors import SetupError
from textopt_core.protocols.result import Result


def given_texts(given: Result | Mapping[str, str], known: Collection[str]) -> Mapping[str, str]:
    """A result's best texts, or the mapping itself. Each must have one of the `known` names."""
    texts = given.best_candidate if isinstance(given, Result) else given
    if not isinstance(texts, Mapping):
        raise SetupError(
            f'Expected a result, or texts by name like {{"system": "..."}}, not {given!r}.'
        )
    require_names(texts, known)
    for name, text in texts.items():
        if not isinstance(text, str):
            raise SetupError(f"The text for {name!r} must be a string, not {text!r}.")
    return texts


def require_names(names: Iterable[str], known: Collection[str], noun: str = "text") -> None:
    for name in names:
        if name not in known:
            listed = ", ".join(map(repr, known)) or "none"
            raise SetupError(f"There is no {noun} named {name!r}. The {noun}s are: {listed}.")
