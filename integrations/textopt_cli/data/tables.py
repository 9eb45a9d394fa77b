"""Finds the header and the rows in a grid of text, and reads such a grid from CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import eq
from typing import Any

from textopt_cli.data.limits import MAX_BYTES, check_size
from textopt_cli.data.names import absent, key, no_such_column, respelled, snake_case
from textopt_core import SetupError

Line = tuple[str, list[str]]
"""Where a row is, such as "line 3", and its cells."""
Record = tuple[str, dict[str, Any]]

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_HEAD_CHARACTERS = 200_000
_EXCEL_HINT = re.compile(r"\Asep=.(?=\n)")
_PROMPTFOO_COLUMN = re.compile(
    r"__(expected|description|metadata|metric|threshold|config|prefix|suffix)"
)


def read_delimited(text: str, wanted: Sequence[str]) -> Iterator[Record]:
    """The delimiter is the one that splits the header into the wanted names.

    Sniffers go by the rows instead, and take the commas of prose for delimiters.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    text = _EXCEL_HINT.sub("", text)

    def fit(delimiter: str) -> tuple[int, int]:
        header = likeliest_header(_lines(text[:_HEAD_CHARACTERS], delimiter, strict=False), wanted)
        return -len(absent(wanted, header)), len(header)

    delimiter = max(_DELIMITERS, key=fit)
    advice = f"Put quotes around a cell that holds {delimiter!r}, or give the column a name."
    return records(list(_lines(text, delimiter, strict=True)), wanted, advice)


def likeliest_header(lines: Iterable[Line], wanted: Sequence[str]) -> list[str]:
    """The first row that has the most of the wanted names. Rows above it are titles."""
    head = [cells for _, cells in islice(lines, _MAX_TITLE_ROWS + 1)]
    return min(head, key=lambda cells: len(absent(wanted, cells)), default=[])


def records(lines: Sequence[Line], wanted: Sequence[str], advice: str) -> Iterator[Record]:
    """The rows under the header. `advice` says how to fix one that is too wide."""
    header = likeliest_header(lines, wanted)
    if not header:
        return
    spelled = respelled(map(snake_case, header), wanted)
    names = [
        own if _PROMPTFOO_COLUMN.match(own) else name
        for own, name in zip(map(str.lower, header), spelled, strict=True)
    ]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise SetupError(f"two columns are named {twice[0]!r}. Rename one.")
    if not wanted:
        advice += " If a title is above the header, name a column that you expect."
    start = next(index for index, (_, cells) in enumerate(lines) if cells is header)
    keys = list(map(key, header))
    for place, cells in lines[start + 1 :]:
        if len(cells) > len(names):
            if missing := absent(wanted, header):  # so this may be a title, not the header
                raise no_such_column(missing[0], header)
            raise SetupError(f"{place} has more cells than the header. {advice}")
        padded = cells + [""] * (len(names) - len(cells))
        is_header = all(map(eq, map(key, padded), keys))  # joined files repeat it
        if not is_header:
            yield place, {name: cell for name, cell in zip(names, padded, strict=True) if name}


def tidy(cells: Iterable[str]) -> list[str]:
    """Without padding, or empty cells at the end. A cell of several lines keeps its indentation."""
    kept = [cell if "\n" in cell.strip() else cell.strip() for cell in cells]
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _lines(text: str, delimiter: str, strict: bool) -> Iterator[Line]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    number, count, widest = 1, 0, 0
    try:
        for raw in reader:
            if cells := tidy(raw):
                count, widest = count + 1, max(widest, len(cells))
                check_size(rows=count - 1, columns=widest if strict else 0)
                yield f"line {number}", cells
            number = reader.line_num + 1
    except csv.Error:
        raise SetupError(
            f"line {number} has a quote that is not closed at the end of its cell. "
            'Put quotes around the whole cell, and write each " in it twice.'
        ) from None
