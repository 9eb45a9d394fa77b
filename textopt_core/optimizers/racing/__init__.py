"""The default search: read many rows, draft whole candidates, race them, and revise the winner."""

from textopt_core.optimizers.racing.optimizer import RacingOptimizer

__all__ = ["RacingOptimizer"]
