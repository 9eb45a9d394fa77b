import inspect
import secrets
import tempfile

import pytest
import ray

from ray_isolation import on_loopback
from textopt_ray import cluster


@pytest.fixture(scope="module", autouse=True)
def local_cluster():
    """The cluster that `RayExecutor` starts by itself, kept on loopback for all of these tests."""
    # The folder's name is short because it is part of the paths of sockets.
    with (
        on_loopback(),
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        cluster.connect(None)
        yield
        can_wait = "wait_for_processes" in inspect.signature(ray.shutdown).parameters
        ray.shutdown(**{"wait_for_processes": True} if can_wait else {})
