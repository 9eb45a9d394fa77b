"""Every use of the LangSmith client's private attributes, for which it has no public API.

tests/trackers/test_langsmith_private.py fails when one of them moves.
"""

from __future__ import annotations

from collections.abc import Mapping

from langsmith import Client

from textopt_core.integration import Json

# These fields of a run's or an experiment's metadata may quote a row or an output.
_FREE_TEXT = ("feedback", "texts", "details", "warnings")


def has_credentials(client: Client) -> bool:
    """Whether the client has an API key or a profile that is logged in."""
    return bool(client.api_key or client._oauth_access_token)


class Mask:
    """Applies a client's anonymizer and `hide_*` settings, which the SDK does only for runs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # A function that hides parts of the inputs or outputs cannot find those parts in prose.
        self._hides_rows = bool(client._hide_inputs or client._hide_outputs)

    def inputs(self, inputs: Json) -> Json:
        return self._masked("inputs", inputs)

    def outputs(self, outputs: Json) -> Json:
        return self._masked("outputs", outputs)

    def text(self, text: str | None) -> str | None:
        """A metric's feedback or an error message. None if it may quote what is hidden."""
        return None if self._hides_rows else self._masked("error", text)

    def metadata(self, metadata: Mapping[str, Json]) -> dict[str, Json]:
        kept = {k: v for k, v in metadata.items() if not (self._hides_rows and k in _FREE_TEXT)}
        return dict(self._masked("extra", {"metadata": kept})["metadata"] or {})

    def _masked(self, field: str, value: Json) -> Json:
        return self._client._run_transform({field: value}, copy=True)[field]
