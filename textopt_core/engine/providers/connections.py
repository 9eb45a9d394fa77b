"""Gives a run connections of its own in every async HTTP client that its calls use.

An async connection belongs to the event loop that opened it. If connections were shared, a
client that the user has used on another loop would fail in the run, and again after it.
"""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from textopt_core.engine.providers.private_apis import empty_pool_like

CONNECTION_POOLS: ContextVar[ConnectionPools | None] = ContextVar("textopt_pools", default=None)


class ConnectionPools:
    """For each of httpcore's connection pools, a copy with the same settings."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    async def aclose(self) -> None:
        while self.copies:
            await self.copies.popitem()[1].aclose()


def request_on_a_copy(request: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `AsyncConnectionPool.handle_async_request`."""
    pools = CONNECTION_POOLS.get()
    if not pools or pools.loop is not asyncio.get_running_loop() or hasattr(pool, "textopt_copy"):
        return request(*args, **kwargs)
    if pool not in pools.copies:
        pools.copies[pool] = empty_pool_like(pool)
        pools.copies[pool].textopt_copy = True
    return pools.copies[pool].handle_async_request(*args, **kwargs)


async def close_the_copy_too(close: Any, pool: Any, args: Any, kwargs: Any) -> None:
    """Wraps `AsyncConnectionPool.aclose`, for a client that lasts for one call."""
    if (pools := CONNECTION_POOLS.get()) and (own := pools.copies.pop(pool, None)):
        await own.aclose()
    await close(*args, **kwargs)
