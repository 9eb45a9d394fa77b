"""The row type for a DSPy module."""

from __future__ import annotations

from typing import Any


class AttributeRow(dict[str, Any]):
    """A row whose columns are also attributes, because a DSPy metric reads `gold.label`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the row has no column {name!r}") from None
