"""An adapter for any function of a candidate and a row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from textopt_core.adapters.scored import ScoredAdapter
from textopt_core.errors import SetupError
from textopt_core.protocols.adapter import Rollout, RolloutContext
from textopt_core.protocols.records import Step
from textopt_core.protocols.usage import models_of
from textopt_core.utils.calling import as_async
from textopt_core.utils.reasoning import without_reasoning


class FunctionAdapter(ScoredAdapter):
    """Optimizes the texts that `run` reads from its candidate.

    Args:
        run: `run(candidate, datum)` returns the output. Sync or async.
        score: `score(datum, output)` returns a number, a bool or a `Score`. Sync or async.
        expected: The field of a row that holds its reference answer, if it has one.
        to_input: Maps a row to what reflection and demos show as its input.
    """

    def __init__(
        self,
        run: Callable[[dict[str, str], Any], Any],
        score: Any,
        *,
        expected: str = "expected",
        to_input: Callable[[Any], Any] | None = None,
    ) -> None:
        if not callable(run):
            raise SetupError(f"run must be a function run(candidate, datum), not {run!r}.")
        super().__init__(score=score, expected=expected, to_input=to_input, models=models_of(run))
        self._run = as_async(run)

    async def rollout(
        self, candidate: Mapping[str, str], datum: Any, context: RolloutContext
    ) -> Rollout:
        texts = _ReadTrackingDict(candidate)
        output = without_reasoning(await self._run(texts, datum))
        # Reads by C code are not recorded, so if none was, every component may have been read.
        steps = [Step(name) for name in texts.read or candidate]
        return Rollout(output, await context.grade(self.metric, datum, output, steps), steps)


class _ReadTrackingDict(dict[str, str]):
    """A copy of a candidate that notes which components were read, and in what order."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        super().__init__(texts)
        self.read: dict[str, None] = {}

    def __getitem__(self, name: str) -> str:
        text = super().__getitem__(name)
        self.read[name] = None
        return text

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        # Overriding this makes dict(texts), texts.copy() and **texts go through __getitem__.
        return super().__iter__()

    def items(self) -> Any:
        return dict(self).items()

    def values(self) -> Any:
        return dict(self).values()

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[dict[str, str]]]:
        return dict, (dict(self),)
