"""Copies a module, and keeps what DSPy's own copy loses: callbacks and connections."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from functools import partial
from types import MethodType
from typing import Any

import dspy

from textopt_dspy.models import metered


class Copier:
    """Makes copies of one module. It finds the submodules, the LMs and the other parts once."""

    def __init__(self, module: dspy.Module) -> None:
        self.module = module
        self.modules: list[dspy.Module] = []
        self.lms: list[dspy.BaseLM] = []
        self._parts = self._parts_of(module, {})

    def independent(self) -> dspy.Module:
        """A copy that shares only the LMs and what cannot be copied, such as a client."""
        memo: dict[int, Any] = {}
        return self._copy([_copy_or_same(part, memo) for part in self._parts], self.lms)

    def for_rollout(self) -> dspy.Module:
        """A cheap copy of the modules alone, whose LMs neither cache nor retry."""
        return self._copy(self._parts, map(metered, self.lms))

    def _copy(self, parts: Iterable[Any], lms: Iterable[dspy.BaseLM]) -> dspy.Module:
        memo = dict(zip(map(id, [*self._parts, *self.lms]), [*parts, *lms], strict=True))
        copied = copy.deepcopy(self.module, memo)
        for module in self.modules:
            if id(module) in memo:
                memo[id(module)].callbacks = list(module.callbacks)
        return copied

    def _parts_of(self, value: Any, seen: dict[int, list[Any]]) -> list[Any]:
        """The largest pieces of `value` that hold no module and no LM."""
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = []
        if isinstance(value, dspy.BaseLM):
            self.lms.append(value)
            return []
        if is_module := isinstance(value, dspy.Module):
            self.modules.append(value)
        found = [(child, self._parts_of(child, seen)) for child in _children(value)]
        if not is_module and all(parts and parts[0] is child for child, parts in found):
            seen[id(value)] = [value]
            return [value]
        return [part for _, parts in found for part in parts]


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dspy.Module):
        return [each for name, each in vars(value).items() if name not in ("history", "callbacks")]
    if isinstance(value, dspy.Tool):
        return [value.func]
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _copy_or_same(part: Any, memo: dict[int, Any]) -> Any:
    attempt = dict(memo)  # a copy that fails leaves half-built objects in its memo
    try:
        copied = copy.deepcopy(part, attempt)
    except Exception:  # it holds a lock, a socket or the like
        return copy.copy(part) if isinstance(part, list | dict) else part
    memo.update(attempt)
    return copied
