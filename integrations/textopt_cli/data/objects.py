"""Reads JSON, JSON Lines, YAML and Parquet, whose values have types of their own."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from textopt_cli.data.limits import MAX_DEPTH, check_size
from textopt_cli.data.names import absent, respelled
from textopt_cli.data.promptfoo import ASSERTIONS, tests_of
from textopt_cli.data.tables import Record
from textopt_common.extras import needs_extra
from textopt_core import SetupError
from textopt_core.integration import conversation

_NEXT_VALUE = re.compile(r"\S")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"is nested over {MAX_DEPTH} levels deep. Flatten it."


def read_json(text: str, wanted: Sequence[str]) -> list[Record]:
    """A list of objects, one object that holds such a list, or one object after another."""
    return _records(_unpacked(list(_values(text)), wanted), wanted)


def read_yaml(text: str, wanted: Sequence[str]) -> list[Record]:
    """A list of objects, or one object that holds such a list."""
    value = _plain(load_yaml(text), "it")
    return _records(_unpacked([("row 1", value)] if value else [], wanted), wanted)


def load_yaml(text: str) -> Any:
    """By YAML 1.2, where `No` and `yes` are text."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        # The whole message quotes the file, which may hold a key.
        problem, mark = getattr(error, "problem", error), getattr(error, "problem_mark", None)
        cause = str(problem).partition(" with value")[0]
        where = f" at line {mark.line + 1}" if mark else ""
        raise SetupError(f"it is not valid YAML{where}: {cause}.") from None


def read_parquet(path: Path, wanted: Sequence[str]) -> list[Record]:
    with needs_extra("parquet"):
        import pyarrow
        import pyarrow.parquet

    rows: list[Any] = []
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            facts, size = file.metadata, 0
            groups = map(facts.row_group, range(facts.num_row_groups))
            check_size(sum(g.total_byte_size for g in groups), facts.num_rows, facts.num_columns)
            for batch in file.iter_batches(64):  # a repeated value is stored once, and read often
                check_size(size := size + batch.nbytes)
                rows += batch.to_pylist()
    except SetupError:
        raise
    except (pyarrow.ArrowException, OSError, OverflowError, ValueError) as error:
        raise SetupError(f"it cannot be read as Parquet: {error}") from None
    return _records([(f"row {number}", row) for number, row in enumerate(rows, 1)], wanted)


def describe_json_error(error: json.JSONDecodeError) -> str:
    """Quote the text at the error, because the parser's message seldom names the cause."""
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    return (
        f"not valid JSON at {repr(found) if found else 'its end'}: {error}. "
        "JSON has no comments, code fences or trailing commas."
    )


def _values(text: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_duplicate_keys)
    start = end = count = 0
    line = 1
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise SetupError(f"it is {describe_json_error(error)}") from None
        except ValueError as error:
            raise SetupError(f"in the value from line {line}, {error}") from None
        except RecursionError:
            raise SetupError(f"line {line} {_TOO_DEEP}") from None
        check_size(rows=(count := count + 1))
        yield f"line {line}", value


def _without_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has {name!r} twice. Remove one.")
    return fields


def _unpacked(values: list[tuple[str, Any]], wanted: Sequence[str]) -> list[tuple[str, Any]]:
    if len(values) == 1 and (rows := _rows_in(values[0][1], wanted)) is not None:
        return [(f"row {number}", row) for number, row in enumerate(rows, 1)]
    return values


def _rows_in(value: Any, wanted: Sequence[str]) -> list[Any] | None:
    """The rows in a file's only value, unless that value is itself a row."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        return None
    if "tests" in value and value.keys() & {"prompts", "providers", "defaultTest"}:
        return tests_of(value)
    if isinstance(value.get("testData"), list):  # a .prompt.yml file
        return list(value["testData"])
    if value.keys() & {"inputs", ASSERTIONS} or any(map(conversation, value.values())):
        return None
    lists = {k: v for k, v in value.items() if v and isinstance(v, list) and isinstance(v[0], dict)}
    if lists and (not wanted or absent(wanted, value)):
        first, *others = lists.values()
        if others:
            raise SetupError(f"it has several lists of rows: {', '.join(lists)}. Keep one.")
        return first
    # A data frame is saved this way by default, and would pass for a single row.
    if value and all(isinstance(each, dict | list) and len(each) > 1 for each in value.values()):
        raise SetupError('it holds columns, not rows. Save it with orient="records".')
    return None


def _records(values: Sequence[tuple[str, Any]], wanted: Sequence[str]) -> list[Record]:
    check_size(rows=len(values))
    spell = cache(lambda names: respelled(names, wanted))
    found = []
    for place, row in values:
        if not isinstance(row, dict):
            raise SetupError(f'{place} is not an object. Write each row like {{"text": "..."}}.')
        if row:
            plain: Iterable[Any] = (_plain(value, place) for value in row.values())
            found.append((place, dict(zip(spell(tuple(row)), plain, strict=True))))
    check_size(columns=len({name for _, row in found for name in row}))
    return found


def _plain(value: Any, place: str, depth: int = 1) -> Any:
    """Convert a value to JSON types. NaN becomes None, as data frames use it for empty cells."""
    if depth > MAX_DEPTH:
        raise SetupError(f"{place} {_TOO_DEEP}")
    match value:
        case dict():
            return {str(name): _plain(each, place, depth + 1) for name, each in value.items()}
        case list() | tuple():
            return [_plain(each, place, depth + 1) for each in value]
        case float():
            return value if math.isfinite(value) else None
        case bytes():
            raise SetupError(f"{place} holds bytes. Store that column as text, or drop it.")
        case str() if _LONE_SURROGATE.search(value):
            raise SetupError(f"{place} has half of a character, as in a cut-off emoji. Remove it.")
        case None | int() | str():
            return value
    return str(value)
