"""A DSPy callback that turns off caches and retries, and records each LM call and failure."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any
from weakref import WeakSet

import dspy
from dspy.utils.callback import BaseCallback

from textopt_core import SetupError, TransientError
from textopt_dspy import models
from textopt_dspy.private import current_adapter


class CallMonitor(BaseCallback):  # type: ignore[misc]
    """Monitors one call of a program, a metric or a reflection model.

    Attributes:
        trace: DSPy's trace: a (predictor, inputs, prediction) for each call.
        calls: Each predictor that was called, with its arguments.
        has_called_lm: Whether an LM answered.
        is_finished: The result is no longer wanted, as after a time-out.
    """

    def __init__(self) -> None:
        self.trace: list[tuple[Any, dict[str, Any], Any]] = []
        self.calls: list[tuple[Any, dict[str, Any]]] = []
        self.has_called_lm = self.is_finished = False
        self._failures: list[Exception] = []
        self._predictor_calls: dict[str, ExitStack] = {}
        self._lm_calls: dict[str, tuple[ExitStack, Any, Any, dict[str, Any]]] = {}
        # DSPy's own threads do not inherit the context in which usage is recorded.
        self._context = copy_context()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Monitor a block. A provider's failure is raised at its end, even if DSPy caught it."""
        lm = dspy.settings.lm
        lm = models.metered(lm) if isinstance(lm, dspy.BaseLM) else lm
        try:
            with dspy.context(lm=lm, **self._settings()):
                yield
        except Exception as error:
            if _is_progress_bar_race(error):
                self._failures.append(TransientError("Two dspy.Parallel calls raced in tqdm."))
            if not self._failures:
                raise
        finally:
            self.is_finished = True
        if self._failures:
            raise self._failures[0]

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        # A predictor that has this monitor among its own callbacks may report a call twice.
        if not isinstance(instance, dspy.Predict) or call_id in self._predictor_calls:
            return
        self.calls.append((instance, inputs["kwargs"]))
        # A thread that the program started itself has none of the monitor's settings.
        missing = {} if self in dspy.settings.callbacks else self._settings()
        stack = self._predictor_calls[call_id] = ExitStack()
        stack.enter_context(
            dspy.context(adapter=_MeteringAdapter(current_adapter(), self), **missing)
        )

    def on_module_end(self, call_id: str, outputs: Any, exception: Any = None) -> None:
        if stack := self._predictor_calls.pop(call_id, None):
            stack.close()

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if instance.cache or instance.num_retries:
            self._failures.append(
                SetupError(
                    f"The LM {instance.model!r} is called directly, not through a predictor, so "
                    "its cache and retries cannot be turned off. Make it an attribute of the "
                    "module, or build it with cache=False, num_retries=0."
                )
            )
        stack = ExitStack()
        tracker = stack.enter_context(dspy.track_usage())
        self._lm_calls[call_id] = stack, tracker, instance, inputs.get("options", {})

    def on_lm_end(self, call_id: str, outputs: Any, exception: Any = None) -> None:
        stack, tracker, lm, options = self._lm_calls.pop(call_id)
        stack.close()
        reply = models.last_reply(lm)
        # An answer without usage is charged too: its price is unknown, not zero.
        for usage in tracker.usage_data.get(lm.model) or ([] if exception else [{}]):
            self._context.copy().run(models.charge, lm, usage, reply)
            self.has_called_lm = True
        if isinstance(exception, Exception):
            models.hide_secrets(exception, lm, options)
            if failure := models.provider_failure(exception):
                self._failures.append(failure)
        elif exception is None and (error := reply.error()):
            self._failures.append(TransientError(f"{lm.model} failed: {error.get('message')}"))

    def raise_if_abandoned(self) -> None:
        """Stop further requests once the rollout has failed or timed out."""
        if self.is_finished or self._failures:
            raise TransientError("The rollout has already failed or timed out.")

    def _settings(self) -> dict[str, Any]:
        return {"trace": self.trace, "callbacks": [*dspy.settings.callbacks, self]}


def _is_progress_bar_race(error: Exception) -> bool:
    """Whether the error came from tqdm's set of progress bars, so that a retry will succeed.

    `dspy.Parallel` clears that set without taking tqdm's lock. A bar that another rollout is
    creating at that moment then raises, even if it is disabled.
    """
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__") for frame, _ in frames]
    return modules[-1] == WeakSet.__module__ and "tqdm.std" in modules


class _MeteringAdapter:
    """Wraps DSPy's adapter during one predictor's call.

    This is the only place where the LM can be replaced, whether it came from the predictor, an
    argument or a context.
    """

    def __init__(self, adapter: Any, monitor: CallMonitor) -> None:
        self._adapter, self._monitor = adapter, monitor

    def __call__(self, lm: Any, lm_kwargs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        with dspy.context(adapter=self._adapter):
            return self._adapter(*self._metered(lm, lm_kwargs), *args, **kwargs)

    async def acall(self, lm: Any, lm_kwargs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        with dspy.context(adapter=self._adapter):
            return await self._adapter.acall(*self._metered(lm, lm_kwargs), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def _metered(self, lm: Any, lm_kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._monitor.raise_if_abandoned()
        return models.metered(lm), {k: v for k, v in lm_kwargs.items() if k != "cache"}
