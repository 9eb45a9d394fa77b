"""Rows that remember which example of a hosted dataset they were read from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from textopt_core.errors import SetupError
from textopt_core.protocols.rows import RowReader, Source
from textopt_core.utils.json_values import Json, digest, to_json

_EXPECTED = RowReader().field


class DatasetRow(dict[str, Any]):
    """An example's inputs and `expected`. The rest is kept aside, so no model takes it for input.

    Attributes:
        metadata: The example's own.
        reference: Its reference answer as the service has it.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any],
        expected: Json,
        source: Source,
        *,
        metadata: Mapping[str, Json] | None = None,
        reference: Json = None,
    ) -> None:
        if _EXPECTED in inputs and expected is not None:
            raise SetupError(
                f"Example {source.example_id} has both a reference answer and an input named "
                f"{_EXPECTED!r}. Rename that input."
            )
        super().__init__(inputs if expected is None else {**inputs, _EXPECTED: expected})
        self.metadata, self.reference = dict(metadata or {}), reference
        self._source, self._names = source, tuple(self)
        self._as_read = self._content()

    def _content(self) -> str:
        return digest(to_json([self.get(name) for name in self._names]))


def source_of(datum: Any) -> Source | None:
    """The example that a row is. One whose fields were edited is that example no longer."""
    is_unchanged = isinstance(datum, DatasetRow) and datum._content() == datum._as_read
    return datum._source if is_unchanged else None


def as_fields(value: Json, name: str) -> dict[str, Json]:
    """A value's own fields or, if it has none, one field of this name."""
    return value if isinstance(value, dict) else {name: value}
