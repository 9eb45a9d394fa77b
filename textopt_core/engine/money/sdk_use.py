"""Tells, before any spend, whether some code calls its model through an SDK that runs observe."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from textopt_core.metrics.metric import Metric

_SDKS = {"openai", "anthropic"}
_MOST_OBJECTS = 20_000


def uses_an_sdk(code: object) -> bool:
    """Whether a function or an object refers to such an SDK, directly or through others."""
    waiting, seen = deque([code]), dict[int, object]()
    while waiting and len(seen) < _MOST_OBJECTS:
        # That the metric has a client says nothing of the system.
        if id(value := waiting.popleft()) in seen or isinstance(value, Metric):
            continue
        seen[id(value)] = value  # holding it keeps its id from passing to another object
        if _SDKS.intersection(_packages(value)):
            return True
        waiting.extend(_references(value))
    return False


def _packages(value: Any) -> set[str]:
    """Where a value comes from, and what a function imports."""
    if isinstance(value, FunctionType) and not _is_general(value.__module__):
        return _names(value.__code__)
    kind = value if isinstance(value, type) else type(value)
    name = value.__name__ if isinstance(value, ModuleType) else kind.__module__
    return {str(name).partition(".")[0]}


def _references(value: Any) -> Iterator[Any]:
    if isinstance(value, FunctionType):
        names = set() if _is_general(value.__module__) else _names(value.__code__)
        found = [value.__globals__[name] for name in names & value.__globals__.keys()]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is not filled yet
                found.append(cell.cell_contents)
        yield from (*found, value.__defaults__, value.__kwdefaults__)
        modules = (each for each in found if isinstance(each, ModuleType))
        for module in (each for each in modules if not _is_general(each.__name__)):
            yield from (vars(module)[name] for name in names & vars(module).keys())
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, dict | list | tuple):
        yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, type):
        yield from () if _is_general(value.__module__) else (*vars(value).values(), value.__bases__)
    elif _is_standard(type(value).__module__) and not isinstance(value, SimpleNamespace):
        yield getattr(value, "__dict__", {}).get("__wrapped__")  # as `functools.cache` has it
    else:
        yield from (type(value), *getattr(value, "__dict__", {}).values())


def _is_standard(module: object) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names


def _is_general(module: object) -> bool:
    """Code that serves anyone leads to all that has been imported, so it is not followed."""
    return _is_standard(module) or str(module).startswith("textopt_")


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
