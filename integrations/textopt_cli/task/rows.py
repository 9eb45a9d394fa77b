"""The rows of a command, and which of their columns are the input."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from textopt_cli.data.layouts import RemovedTurn, exported_inputs, holds_answer
from textopt_cli.data.loading import read_rows
from textopt_cli.data.names import key
from textopt_cli.data.nested import matching, parsed, paths_of, value_at
from textopt_core import SetupError
from textopt_core.integration import RowReader, conversation

Rows = list[dict[str, Any]]


def read(
    options: SimpleNamespace, path: Path, *more: str, is_history: bool = False
) -> tuple[Rows, list[RemovedTurn]]:
    """The rows of one file, and the last assistant turns that were removed from its chats.

    Args:
        more: Columns that the file needs besides those that the options name.
        is_history: Whether the chats are history, and so keep those turns.
    """
    columns = [*named_inputs(options).values(), *filter(None, [options.group_by]), *more]
    return read_rows(
        path,
        columns,
        expected=options.expected,
        sheet=options.sheet if path == options.data else None,
        encoding=options.encoding,
        keep_blank=options.keep_blank,
        whole_chats=bool(getattr(options, "to_input", None)),
        is_history=is_history,
    )


def reference_column(options: SimpleNamespace) -> str:
    return options.expected or RowReader.field


def named_inputs(options: SimpleNamespace) -> dict[str, str]:
    """The column of each variable that --input names."""
    pairs = (text.partition("=") for text in options.input)
    inputs = {variable: column or variable for variable, _, column in pairs}
    for column in inputs.values():
        if holds_answer(column, reference_column(options)):
            raise SetupError(f"{column!r} is the reference answer, so it cannot be an --input.")
    return inputs


def other_columns(options: SimpleNamespace, rows: Rows) -> list[str]:
    """The columns that do not hold the reference answer."""
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if not holds_answer(name, reference_column(options))]


def input_columns(options: SimpleNamespace, rows: Rows) -> list[str]:
    """An export's own inputs, or else all but the reference answer. A lone column stays whole."""
    columns = other_columns(options, rows)
    exported = exported_inputs(rows, columns)
    return columns if not exported or (exported[1:] and not columns[1:]) else exported


def columns_of(variables: Iterable[str], options: SimpleNamespace, rows: Rows) -> dict[str, str]:
    """The column or nested field of each variable that has one. It is never the answer's."""
    reference = reference_column(options)
    names = [name for name in variables if key(name) != key(reference)]
    columns = other_columns(options, rows)
    # An export's own inputs come before a field of its metadata that has the same name.
    found = matching(names, [*columns, *exported_inputs(rows, columns)])
    if nested := [name for name in names if name not in found]:
        found |= matching(nested, (p for p in paths_of(rows) if not holds_answer(p, reference)))
    return {name: found[name] for name in names if name in found}


def selector(inputs: Mapping[str, str]) -> Callable[[Any], dict[str, Any]]:
    """A `to_input` that gives each variable its column."""

    def select(row: Mapping[str, Any]) -> dict[str, Any]:
        return {variable: _input(value_at(row, column)) for variable, column in inputs.items()}

    # A run's fingerprint knows a function by its name.
    select.__name__ = select.__qualname__ = f"columns {sorted(inputs.items())}"
    return select


def _input(cell: Any) -> Any:
    """A table holds a list of messages as JSON text."""
    if conversation(messages := parsed(cell)):
        return messages
    return "" if cell is None else cell
