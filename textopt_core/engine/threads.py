"""Carries a call's meter into the threads that it starts, which inherit no context variables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from textopt_core.protocols.usage import METER, ModelCall


def submit_with_meter(submit: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    """Wraps a thread pool's `submit`. The job gets the meter, and a new worker does not."""
    if (meter := METER.get()) is None or not args:
        return submit(*args, **kwargs)
    return _with_meter(None, submit, partial(_with_meter, meter, args[0]), *args[1:], **kwargs)


def start_with_meter(start: Any, thread: Any, args: Any, kwargs: Any) -> Any:
    """Wraps `Thread.start`."""
    if (meter := METER.get()) is not None:
        thread.run = partial(_with_meter, meter, thread.run)
    return start(*args, **kwargs)


def _with_meter(
    meter: list[ModelCall] | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    outer = METER.set(meter)
    try:
        return function(*args, **kwargs)
    finally:
        METER.reset(outer)
