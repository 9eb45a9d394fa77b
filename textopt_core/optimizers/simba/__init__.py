"""SIMBA, as in DSPy: learns from the better and the worse run of one row."""

from textopt_core.optimizers.simba.optimizer import SimbaOptimizer

__all__ = ["SimbaOptimizer"]
