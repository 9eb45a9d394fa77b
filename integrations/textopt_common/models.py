"""Describes an SDK's client as a `Model`, and keeps SDKs from downloading model data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from textopt_core import Model
from textopt_core.integration import ENDPOINT_SETTING, SECRET_SETTING

# The suffixes of the settings that configure the connection and do not affect answers.
_CONNECTION = (
    *("api_base", "base_url", "api_version", "custom_llm_provider"),
    *("client", "headers", "extra_query", "timeout"),
    *("organization", "project", "token_provider"),
)


def described(
    name: str,
    provider: str | None,
    settings: Mapping[str, Any],
    *,
    reports_cost: bool = False,
    secrets: Iterable[str] = (),
) -> Model:
    """The model with only those settings that change its answers.

    Credentials and the connection are left out, and the endpoint is kept apart. The
    credentials among `settings` join `secrets`, which the run redacts.
    """
    behaviour = {
        setting: value
        for setting, value in settings.items()
        if not setting.endswith(_CONNECTION) and not SECRET_SETTING.search(setting)
    }
    endpoints = (
        str(v) for setting, v in settings.items() if v and ENDPOINT_SETTING.search(setting)
    )
    secrets = (*secrets, *secrets_in(settings))
    return Model(name, provider, behaviour, reports_cost, secrets, next(endpoints, None))


def use_packaged_model_data() -> None:
    """Make LiteLLM and DSPy use their packaged prices, headers and tokenizers, not downloads.

    A user who sets `LITELLM_LOCAL_MODEL_COST_MAP=False` has asked for the downloads.
    """
    if os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True").lower() == "true":
        os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """The credentials among a client's settings, also in nested ones such as its headers."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif value and isinstance(value, str) and SECRET_SETTING.search(name):
            yield value.removeprefix("Bearer ")
