"""Joins a Ray cluster, or starts one on this machine."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future

import ray

from textopt_core import SetupError
from textopt_ray.private import single_machine

_connecting = threading.Lock()
_joined: str | None = None


def connect(address: str | None) -> None:
    """Connect to Ray unless already connected. A local cluster lasts until the process ends."""
    global _joined
    with _connecting:
        if ray.is_initialized():
            if address and _joined not in (None, address):
                raise SetupError(
                    f"This process is connected to the Ray cluster {_joined!r}, not {address!r}. "
                    "Call ray.shutdown() first."
                )
            return
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        connected: Future[None] = Future()
        threading.Thread(target=_init, args=(address, connected), daemon=True).start()
        connected.result()
        _joined = address


def capacity(needs: Mapping[str, float]) -> int:
    """How many workers fit on the live nodes. Each amount in `needs` must be above zero."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return sum(
        min(int(node.get(name, 0) / amount + 1e-9) for name, amount in needs.items())
        for node in nodes
    )


def _init(address: str, connected: Future[None]) -> None:
    try:
        if address == "local":
            with single_machine():
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
        else:
            ray.init(address, logging_level=logging.ERROR)
    except BaseException as error:
        connected.set_exception(error)
        return
    connected.set_result(None)
    if address == "local":
        threading.Event().wait()  # on Linux, Ray's processes die with the thread that started them
