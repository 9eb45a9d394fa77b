"""The rows of a command, and which of their columns are the input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from textopt_cli.data import load_rows
from textopt_cli.data.names import key
from textopt_core import SetupError
from textopt_core.protocols.rows import RowReader

Rows = list[dict[str, Any]]


def read(options: SimpleNamespace, path: Path, *more: str) -> Rows:
    """The rows of one file. `more` are columns that it needs besides those of the options."""
    columns = [*named_inputs(options).values(), *filter(None, [options.group_by]), *more]
    return load_rows(
        path,
        columns,
        expected=options.expected,
        sheet=options.sheet if path == options.data else None,
        encoding=options.encoding,
    )


def reference_column(options: SimpleNamespace) -> str:
    return options.expected or RowReader.field


def named_inputs(options: SimpleNamespace) -> dict[str, str]:
    """The column of each variable that --input names."""
    pairs = (text.partition("=") for text in options.input)
    inputs = {variable: column or variable for variable, _, column in pairs}
    if matching([reference := reference_column(options)], inputs.values()):
        raise SetupError(f"{reference!r} is the reference answer, so it is no --input.")
    return inputs


def other_columns(options: SimpleNamespace, rows: Rows) -> list[str]:
    """All but the reference answer."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if name != reference_column(options)]


def matching(variables: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """The column of each variable that has one, in any case or spacing."""
    by_key = {key(column): column for column in columns}
    return {name: by_key[key(name)] for name in variables if key(name) in by_key}


def selector(inputs: Mapping[str, str]) -> Callable[[Any], dict[str, Any]]:
    """A `to_input` that gives each variable its column."""

    def select(row: Mapping[str, Any]) -> dict[str, Any]:
        cells = {variable: row.get(column) for variable, column in inputs.items()}
        return {variable: "" if cell is None else cell for variable, cell in cells.items()}

    # A run's fingerprint knows a function by its name.
    select.__name__ = select.__qualname__ = f"columns {sorted(inputs.items())}"
    return select
