"""Applies a client's anonymizer and `hide_*` settings to all that a reporter sends.

The SDK applies them only to runs, through private names. This file holds every use of those names.
"""

from __future__ import annotations

from collections.abc import Mapping

from langsmith import Client

from textopt_core.integration import Json

# These fields of a run's or an experiment's metadata may quote a row or an output.
_FREE_TEXT = ("feedback", "texts", "details", "warnings")


class Mask:
    """What a client lets out of the process."""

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
