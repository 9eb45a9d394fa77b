"""What the engine asks of a search algorithm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from textopt_core.protocols.errors import SetupError

if TYPE_CHECKING:
    from textopt_core.engine.search import Search


@dataclass(frozen=True)
class Outline:
    """The shape of a task, known before any spend.

    Attributes:
        training_rows: How many there are, after any automatic split.
        validation_rows: The same, and so the rollouts that one sweep takes.
        instructions: The components that may be rewritten.
        demo_components: The components that may be filled with examples.
        can_reflect: There is a reflection model, or an adapter that proposes texts itself.
    """

    training_rows: int
    validation_rows: int
    instructions: tuple[str, ...]
    demo_components: tuple[str, ...]
    can_reflect: bool

    def require_reflection(self, optimizer: object) -> None:
        """Refuse a task on which `optimizer`, which rewrites instructions, could do nothing."""
        name = type(optimizer).__name__
        if not self.can_reflect:
            raise SetupError(f"{name} needs a reflection model: pass reflect=.")
        if not self.instructions:
            raise SetupError(f"{name} rewrites instructions, but every text is frozen or demos.")

    def require_rows(self, split: Literal["training", "validation"], **sizes: int | None) -> None:
        """Refuse any of the settings that is given and asks for more rows than the split has."""
        rows = self.training_rows if split == "training" else self.validation_rows
        for name, size in sizes.items():
            if size is not None and size > rows:
                raise SetupError(f"{name}={size} is more than the {rows} {split} rows.")

    def require_demos(self, optimizer: object) -> None:
        """Refuse a task that has no place for examples."""
        if not self.demo_components:
            raise SetupError(
                f"{type(optimizer).__name__} needs a component that holds examples: add an empty "
                "text to seed_candidate and name it in demo_components=."
            )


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
        """The rollouts that one proposal takes, the seed's sweep included.

        Raise `SetupError` here if the settings do not fit the task.
        """
        return 2 * outline.validation_rows
