"""What the entry points share that take the user's object and return an optimized copy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from textopt_core import Result, RunError, SetupError, aoptimize, optimize
from textopt_core.integration import check_names

R = TypeVar("R", bound=Result)


def given_texts(given: Result | Mapping[str, str], known: Collection[str]) -> Mapping[str, str]:
    """A result's best texts, or the mapping itself. Each must have one of the `known` names."""
    texts = given.best_candidate if isinstance(given, Result) else given
    if not isinstance(texts, Mapping):
        raise SetupError(
            f'Expected a result, or texts by name like {{"system": "..."}}, not {given!r}.'
        )
    check_names(texts, known, "text")
    for name, text in texts.items():
        if not isinstance(text, str):
            raise SetupError(f"The text for {name!r} must be a string, not {text!r}.")
    return texts


def split_options(
    options: Mapping[str, Any], own: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that are the integration's `own`, and the rest, which are for `optimize`."""
    if "adapter" in options:
        raise SetupError(
            "There is no option 'adapter' here: this function makes textopt's adapter itself."
        )
    check_names(options, [*own, *inspect.signature(optimize).parameters])
    taken = {name: value for name, value in options.items() if name in own}
    return taken, {name: value for name, value in options.items() if name not in own}


@dataclass(frozen=True)
class OneCall(Generic[R]):
    """A run that is ready to start.

    Attributes:
        options: For `optimize`.
        finish: Adds the optimized object to the result, also to that of a `RunError`.
    """

    options: Mapping[str, Any]
    finish: Callable[[Result], R]

    def run(self) -> R:
        with self._finishing_errors():
            return self.finish(optimize(**self.options))

    async def arun(self) -> R:
        with self._finishing_errors():
            return self.finish(await aoptimize(**self.options))

    @contextmanager
    def _finishing_errors(self) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            error.result = self.finish(error.result)
            raise
