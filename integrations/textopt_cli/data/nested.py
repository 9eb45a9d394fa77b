"""Nested columns, which are named by a path such as `inputs.question`."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from textopt_cli.data.names import key
from textopt_core import SetupError

# LangSmith's CSV export names the input `question` as `input_question`.
_PARENT = re.compile(r".*\.|^(?:in|out)puts?_")


def parsed(cell: Any) -> Any:
    """The object or list that a cell holds as JSON or as pandas writes it, or else the cell."""
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError):
            is_python = cell.startswith(("{'", "[{'", "['"))
            return json.loads(json.dumps(ast.literal_eval(cell)) if is_python else cell)
    return cell


def flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """Each column and each field nested in one, by path."""
    nested = {
        f"{name}.{path}": value
        for name, cell in row.items()
        if isinstance(fields := parsed(cell), dict)
        for path, value in flattened(fields).items()
    }
    return nested | dict(row)


def paths_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(path for row in rows for path in (*row, *flattened(row))))


def value_at(row: Mapping[str, Any], path: str) -> Any:
    return row[path] if path in row else flattened(row).get(path)


def without(row: Mapping[str, Any], path: str) -> dict[str, Any]:
    """A copy that lacks the value at `path`, and any object that held nothing else."""
    kept = {name: cell for name, cell in row.items() if name != path}
    for name, cell in row.items():
        if path.startswith(f"{name}.") and isinstance(fields := parsed(cell), dict):
            kept[name] = without(fields, path.removeprefix(f"{name}."))
            if not kept[name]:
                del kept[name]
    return kept


def field_name(path: str) -> str:
    return _PARENT.sub("", path, count=1)


def matching(names: Iterable[str], paths: Iterable[str]) -> dict[str, str]:
    """The path of each name that has one: the name itself, or else the only field so named."""
    known, found = list(paths), {}
    for name in names:
        fitting = [path for path in known if key(path) == key(name)][-1:]
        fitting = fitting or [path for path in known if key(field_name(path)) == key(name)]
        if len(fitting) > 1:
            raise SetupError(f"{name!r} could be {' or '.join(fitting)}. Name one of them in full.")
        if fitting:
            found[name] = fitting[0]
    return found
