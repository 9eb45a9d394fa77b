"""Runs on a simulated clock, so that tests of timing are instant and ignore the machine's load."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import textopt_core as textopt
from bench.clock import SimulatedLoop
from textopt_core.engine.calls import scheduling as throttle
from textopt_core.engine.money import budget


def optimize_in_virtual_time(**options):
    """The result, and the seconds that it took. The run's functions must all be async."""
    loop = SimulatedLoop()
    clock = SimpleNamespace(monotonic=loop.time)
    with (
        mock.patch.object(budget, "time", clock),
        mock.patch.object(throttle, "time", clock),
        asyncio.Runner(loop_factory=lambda: loop) as runner,
    ):
        return runner.run(textopt.aoptimize(**options)), loop.time()
