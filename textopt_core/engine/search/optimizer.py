"""What the engine asks of a search algorithm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from textopt_core.engine.search.search import Search
from textopt_core.engine.task.plan import Outline


class Optimizer(ABC):
    """A search algorithm. It only decides; budgets, retries, caching and resuming are the engine's.

    Its attributes are its settings, and are part of the run's fingerprint. It keeps no state
    between runs, and draws all its randomness from `search.rng`.

    Attributes:
        caps: The settings that only say when to stop. Like a budget, they may change on a resume.
        waits_for_seed: If False, the search may begin while the seed is still being validated.
            It must then await `search.validate(search.seed)` before it reads the seed's scores.
    """

    caps: ClassVar[tuple[str, ...]] = ()
    waits_for_seed: ClassVar[bool] = True

    @abstractmethod
    async def search(self, search: Search) -> str | None:
        """Propose and validate candidates. May return a stop reason of its own.

        The engine ends this method when a cap is reached.
        """

    def least_budget(self, outline: Outline) -> int:
        """The rollouts that one proposal takes, including the seed's validation.

        Raise `SetupError` here if the settings do not fit the task.
        """
        return 2 * outline.validation_rows
