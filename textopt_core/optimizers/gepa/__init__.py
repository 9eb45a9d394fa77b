"""GEPA: reflective mutation over a Pareto frontier of validation rows."""

from textopt_core.optimizers.gepa.optimizer import GepaOptimizer
from textopt_core.optimizers.gepa.population import ValidationPolicy

__all__ = ["GepaOptimizer", "ValidationPolicy"]
