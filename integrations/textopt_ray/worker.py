"""One Ray actor, and the driver's handle on it."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError

from textopt_core import SetupError, TransientError
from textopt_core.integration import Host

_CLOSING_SECONDS = 10


def pickled(value: Any, message: str) -> bytes:
    """Pickle a value. Ray's own serialization would make a row's numpy arrays read-only."""
    try:
        return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]
    except Exception as error:
        raise SetupError(f"{message} Pickling raised {type(error).__name__}: {error}") from None


class TextoptWorker:
    """The actor, which passes each message to the engine's `Host`."""

    async def start(self, host: Host, factory: bytes) -> str | None:
        self._host = host
        return await host.start(lambda: pickle.loads(factory)())

    async def answer(self, message: bytes) -> Any:
        return await self._host.answer(pickle.loads(message))

    async def aclose(self) -> None:
        await self._host.aclose()


class Worker:
    """The driver's handle on one actor. `options` are Ray's actor options.

    Attributes:
        lost: Set when a call finds that the actor has died.
    """

    def __init__(self, host: Host, factory: bytes, options: Mapping[str, Any]) -> None:
        self.lost, self.is_ready = asyncio.Event(), False
        actor: Any = ray.remote(TextoptWorker).options(**options).remote()
        self._actor, self._starting = actor, actor.start.remote(host, factory)

    async def start(self) -> None:
        if cause := await self._reply(self._starting):
            raise SetupError(f"A worker could not build the adapter: {cause}")
        self.is_ready = True

    async def send(self, message: Any) -> Any:
        data = pickled(message, "A row cannot be sent to a worker.")
        return await self._reply(self._actor.answer.remote(data))

    def kill(self) -> None:
        with suppress(RayError):  # the cluster may be gone, which must not fail the run
            ray.kill(self._actor)

    @staticmethod
    def close_all(workers: Iterable[Worker]) -> None:
        """Close each worker's adapter, and then kill the actors."""
        workers = list(workers)
        if closing := [each._actor.aclose.remote() for each in workers if each.is_ready]:
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        for worker in workers:
            worker.kill()

    async def _reply(self, reference: Any) -> Any:
        try:
            return await reference
        except RayTaskError as error:  # the host raises none of the user's errors
            raise SetupError(f"A worker could not read what it was sent: {error.cause!r}") from None
        except (RayActorError, OutOfMemoryError) as error:
            self.is_ready = False
            self.lost.set()
            raise TransientError(f"A worker was lost. {error}") from None
        except RayError as error:
            raise SetupError(f"Ray could not run a worker: {error}") from None
