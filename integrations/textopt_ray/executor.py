"""The settings of a run's workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from textopt_core import Adapter, SetupError
from textopt_core.integration import Host, Workers, require_at_least
from textopt_ray import cluster
from textopt_ray.pool import Pool
from textopt_ray.worker import Worker, pickled


@dataclass(frozen=True)
class RayExecutor:
    """Runs rollouts on Ray actors. Give it to `optimize` as `executor=`.

    Args:
        factory: Builds an adapter like the run's own, once on each worker. Sync or async. Without
            it, workers get a pickled copy of the run's adapter.
        workers: How many. By default, as many as the cluster has room for and `concurrency` uses.
        num_cpus: The CPUs that each worker reserves.
        num_gpus: The GPUs that each worker reserves. May be a fraction.
        resources: The custom resources that each worker reserves.
        rollouts_per_worker: How many rollouts one worker runs at a time.
        address: The cluster to join, if Ray is not connected yet. By default `RAY_ADDRESS`, or
            else a new cluster on this machine.
        start_timeout: Seconds that the run waits while it has no worker.
    """

    factory: Callable[[], Any] | None = None
    _: KW_ONLY
    workers: int | None = None
    num_cpus: float = 1
    num_gpus: float = 0
    resources: Mapping[str, float] = field(default_factory=dict)
    rollouts_per_worker: int = 1
    address: str | None = None
    start_timeout: float = 600

    def __post_init__(self) -> None:
        if not (self.factory is None or callable(self.factory)):
            raise SetupError(
                "factory must be a function that returns an adapter, "
                f"not {type(self.factory).__name__}."
            )
        require_at_least(1, workers=self.workers, rollouts_per_worker=self.rollouts_per_worker or 0)
        require_at_least(0.0, num_cpus=self.num_cpus, num_gpus=self.num_gpus)
        require_at_least(0.0, **{f"resources[{k!r}]": v for k, v in self.resources.items()})
        require_at_least(1e-9, start_timeout=self.start_timeout or 0)

    @contextmanager
    def open(self, host: Host, adapter: Adapter, concurrency: int) -> Iterator[Workers]:
        """Nothing starts until a rollout needs it, so a run that only replays needs no cluster."""
        factory = pickled(
            self.factory or (lambda: adapter),
            f"The {'factory' if self.factory else 'adapter'} cannot be sent to a worker. Give "
            "RayExecutor a function that builds the adapter, and makes its clients and models too.",
        )
        options = {name: getattr(self, name) for name in ("num_cpus", "num_gpus", "resources")}
        pool = Pool(
            connect=lambda: self._connect(math.ceil(concurrency / self.rollouts_per_worker)),
            hire=lambda: Worker(host, factory, options),
            leases_each=self.rollouts_per_worker,
            patience=self.start_timeout,
        )
        with closing(pool):
            yield pool

    def _connect(self, most: int) -> int:
        """Connect, and say how many workers to keep."""
        cluster.connect(self.address)
        asked = {"CPU": self.num_cpus, "GPU": self.num_gpus, **self.resources}
        needs = {name: amount for name, amount in asked.items() if amount}
        count = self.workers or (cluster.room_for(needs) if needs else most)
        if not count:
            raise SetupError(
                f"No node of the Ray cluster has room for a worker that needs {needs}. "
                "Ask for less, or give workers= to wait for an autoscaler."
            )
        return min(count, most)
