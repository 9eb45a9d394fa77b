"""The Braintrust SDK's REST client. Scorers do not need it, so it is imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textopt_common.extras import needs_extra
from textopt_core import SetupError

if TYPE_CHECKING:
    from braintrust.api import BraintrustClient

SERVICE = "braintrust"


def new_client(api_key: str | None, app_url: str | None, *, retries: bool) -> BraintrustClient:
    """A client that shares nothing with the application's own Braintrust logger."""
    with needs_extra("braintrust"):
        from braintrust.api import BraintrustClient

    try:
        return BraintrustClient(api_key=api_key, app_url=app_url, enable_sdk_retries=retries)
    except ValueError as error:
        raise SetupError(str(error)) from error
