"""A client's settings as a `Model`, the same for every SDK."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from textopt_core.protocols.usage import ENDPOINT_SETTING, SECRET_SETTING, Model, secrets_in

# The endings of the settings that say where and as whom to call.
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
