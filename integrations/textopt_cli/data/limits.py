"""How large a data file may be. A run reads a few thousand rows at most."""

from __future__ import annotations

from textopt_core import SetupError

MAX_BYTES = 200_000_000
MAX_ROWS = 500_000
MAX_COLUMNS = 1_000
MAX_CELLS = 10_000_000
MAX_DEPTH = 50


def check_size(size: int = 0, rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    """Refuse what is past a limit. `size` is in bytes, unpacked."""
    for amount, limit, unit in (
        (size, MAX_BYTES, "bytes"),
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (max(cells, rows * columns), MAX_CELLS, "cells"),
    ):
        if amount > limit:
            raise SetupError(f"it has over {limit:,} {unit}. Save a sample of it.")
