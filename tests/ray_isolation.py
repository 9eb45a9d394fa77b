"""Keeps the Ray clusters of the tests and the benchmarks from contacting anything else."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from ray._private import ray_constants
from ray._private.node import Node


@contextmanager
def on_loopback():
    """Nodes started in this block listen on 127.0.0.1 and contact no other host.

    Ray has no public settings for this. If a private name moves, this raises before a node starts.
    """
    # Unless multi-node clusters are off, Ray finds its own address by the route to 8.8.8.8.
    settings = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        patch.dict(os.environ, settings),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # it was read on import
        # Under `uv run`, recent versions make each worker install the environment again.
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, create=True),
        # Even with the dashboard and usage reporting off, this server asks the metadata services
        # of three clouds where it runs. Workers do not need it.
        patch.object(Node, "start_api_server"),
    ):
        os.environ.pop("RAY_ADDRESS", None)
        yield
