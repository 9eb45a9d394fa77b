"""The executor that runs rollouts on Ray actors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

from annotated_types import Ge, Gt

from textopt_core import Adapter, SetupError
from textopt_core.integration import Host, check_values
from textopt_ray import cluster
from textopt_ray.pool import Pool
from textopt_ray.worker import Worker, pickled

_Count = Annotated[int, Gt(0)]
_Amount = Annotated[float, Ge(0)]


@dataclass(frozen=True)
class RayExecutor:
    """Runs rollouts on Ray actors. Give it to `optimize` as `executor=`.

    Args:
        factory: Builds an adapter like the run's own, once on each worker. Sync or async. Without
            it, workers get a pickled copy of the run's adapter.
        workers: The number of actors. By default, as many as fit on the cluster, up to the number
            that `concurrency` can keep busy.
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
        check_values(Callable[[], Any] | None, factory=self.factory)
        check_values(_Count | None, workers=self.workers)
        check_values(_Count, rollouts_per_worker=self.rollouts_per_worker)
        check_values(_Amount, num_cpus=self.num_cpus, num_gpus=self.num_gpus)
        check_values(_Amount, **{f"resources[{k!r}]": v for k, v in self.resources.items()})
        check_values(Annotated[float, Gt(0)], start_timeout=self.start_timeout)

    @contextmanager
    def open(self, host: Host, adapter: Adapter, concurrency: int) -> Iterator[Pool]:
        """Nothing starts until a rollout needs it, so a run that only replays needs no cluster."""
        factory = pickled(
            self.factory or (lambda: adapter),
            f"The {'factory' if self.factory else 'adapter'} cannot be sent to a worker. Give "
            "RayExecutor a function that builds the adapter, including its clients and models.",
        )
        options = {name: getattr(self, name) for name in ("num_cpus", "num_gpus", "resources")}
        pool = Pool(
            connect=lambda: self._connect(math.ceil(concurrency / self.rollouts_per_worker)),
            new_worker=lambda: Worker(host, factory, options),
            rollouts_per_worker=self.rollouts_per_worker,
            start_timeout=self.start_timeout,
        )
        with closing(pool):
            yield pool

    def _connect(self, max_workers: int) -> int:
        """Connect to the cluster, and return the number of workers to keep running."""
        cluster.connect(self.address)
        asked = {"CPU": self.num_cpus, "GPU": self.num_gpus, **self.resources}
        needs = {name: amount for name, amount in asked.items() if amount}
        count = self.workers or (cluster.capacity(needs) if needs else max_workers)
        if not count:
            raise SetupError(
                f"No node of the Ray cluster has room for a worker that needs {needs}. "
                "Ask for less, or give workers= to wait for an autoscaler."
            )
        return min(count, max_workers)
