"""The one private name of Ray that this integration needs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ray._private import ray_constants

_SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def single_machine() -> Iterator[None]:
    """A cluster that starts in this block listens on loopback only, and reports no usage.

    Ray has no authentication by default, and on Linux it listens on the machine's address unless
    multi-node clusters are off. It reads that setting on import, so the constant is set too.
    """
    before = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    os.environ.update(_SETTINGS)
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled
        for name in _SETTINGS.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
