"""A runnable's steps and their settings, as plain data that is the same in every process."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable
from pydantic import BaseModel

from textopt_common.models import described
from textopt_core.integration import Json, code_form, digest
from textopt_langchain import functions, objects, private
from textopt_langchain.walk import Walk

# These fields say how a step is traced, cached or retried, and not what it answers.
_IGNORED = {"id", "name", "tags", "metadata", "callbacks", "verbose", "cache", "profile"}
_IGNORED |= {"max_retries", "rate_limiter", "thread_id", "session_id", "run_name", "run_id"}
_NAMED_BY_REPR = (str, int, float, operator.itemgetter, operator.attrgetter, MethodDescriptorType)
_FAKE_MODELS = "langchain_core.language_models.fake"
_MOST_NESTING = 30


def steps_of(runnable: Any) -> list[str]:
    """A digest of each step, also of those that only a function refers to."""
    nodes = Walk(runnable).of_type(Runnable)
    return sorted({digest(_form(node.value, _MOST_NESTING)) for node in nodes})


def settings_digest(settings: Mapping[str, Any]) -> str:
    """A digest of a context's fields and a config's entries, without credentials."""
    return digest(_form(dict(sorted(_settings(settings).items())), _MOST_NESTING))


def _form(value: Any, depth: int) -> Json:
    kind = type(value)  # `isinstance` would wake lazy proxies
    if issubclass(kind, _NAMED_BY_REPR):
        return repr(value)
    if kind is FunctionType and functions.is_application(value):
        return code_form(value.__code__)
    if issubclass(kind, type | FunctionType | BuiltinFunctionType):
        with suppress(Exception):  # only a pydantic model has a schema, and not every one
            return _form(value.model_json_schema(), depth)
        return value.__qualname__
    parts = _parts(value) if depth else {}
    if list(parts) == ["bound"] and private.is_a(value, "RunnableBindingBase"):
        return _form(parts["bound"], depth)  # nothing that it binds changes an answer
    return [kind.__name__, [[str(key), _form(part, depth - 1)] for key, part in parts.items()]]


def _parts(value: Any) -> Mapping[Any, Any]:
    """The application's own objects and LangChain's fake models hold state, so they have none."""
    kind = type(value)
    if issubclass(kind, list | tuple):
        return dict(enumerate(value))
    if issubclass(kind, dict):
        return {key: part for key, part in value.items() if type(key) in (str, int, bool)}
    if objects.is_own(value) or kind.__module__.startswith(_FAKE_MODELS):
        return {}
    if kind is partial:
        return objects.parts(value, ())
    if not issubclass(kind, BaseModel):
        return private.wiring(value)
    # A field that was left at its default may come or go with a release of the library.
    fields = {name: getattr(value, name, None) for name in sorted(value.model_fields_set)}
    if issubclass(kind, BaseLanguageModel):
        return _settings(fields)
    if private.is_a(value, "RunnableBindingBase"):
        configured = value.config.get("configurable", {})
        return {"bound": value.bound, **_settings({**value.kwargs, **configured})}
    return {name: part for name, part in fields.items() if name not in _IGNORED}


def _settings(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """The fields without the credentials and the connection settings."""
    return described("", None, {k: v for k, v in fields.items() if k not in _IGNORED}).settings
