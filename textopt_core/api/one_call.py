"""What the integrations' entry points share: a user's object in, a result with its copy out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

from textopt_core.api.optimize import aoptimize, optimize
from textopt_core.protocols.errors import RunError, SetupError
from textopt_core.protocols.result import Result

R = TypeVar("R", bound=Result)


def split_options(
    options: Mapping[str, Any], own: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that are the integration's `own`, and the rest, which are for `optimize`."""
    if "adapter" in options:
        raise SetupError(
            "There is no option 'adapter' here: this function makes textopt's adapter itself."
        )
    known = [*own, *inspect.signature(optimize).parameters]
    for name in options:
        if name not in known and (close := get_close_matches(name, known, 1)):
            raise SetupError(f"There is no option {name!r}. Did you mean {close[0]!r}?")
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
