"""Rollouts on a Ray cluster. The search, the budget and the journal stay on the driver."""

from textopt_common.extras import needs_extra

with needs_extra("ray"):
    from textopt_ray.executor import RayExecutor

__all__ = ["RayExecutor"]
