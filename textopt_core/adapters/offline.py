"""Stops LiteLLM and DSPy from fetching data on their own."""

from __future__ import annotations

import os


def use_packaged_model_data() -> None:
    """Make them use the prices, headers and tokenizers in their packages, not those on the web.

    A user who sets `LITELLM_LOCAL_MODEL_COST_MAP=False` has asked for the downloads.
    """
    if os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True").lower() == "true":
        os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
