"""Reads an xlsx file as the text that its cells show."""

from __future__ import annotations

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from textopt_cli.data.limits import check_size
from textopt_cli.data.names import absent
from textopt_cli.data.tables import Line, Record, likeliest_header, records, tidy
from textopt_core import SetupError
from textopt_core.integration import option, quoted

_DIGITS_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z\d:]+)""")


def read_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Iterator[Record]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    try:
        with ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions that it skips
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            chosen = _choose(book.worksheets, wanted, sheet)
            lines = list(_lines(chosen))
            _fill_merged(chosen, lines, likeliest_header(lines, wanted))
    except SetupError:
        raise
    except Exception as error:  # a damaged workbook raises zip, XML, key and value errors
        raise SetupError(
            f"it cannot be read as a workbook ({error}). Save it as .xlsx, with no password."
        ) from None
    # Excel stores a carriage return as _x000D_.
    lines = [(at, [unescape(c).replace("\r\n", "\n") for c in cells]) for at, cells in lines]
    return records(lines, wanted, "Give the column a name, or clear it.")


def _choose(sheets: list[Any], wanted: Sequence[str], name: str | None) -> Any:
    if name is not None:
        if named := [each for each in sheets if each.title.casefold() == name.casefold()]:
            return named[0]
        titles = quoted([each.title for each in sheets], 12)
        raise SetupError(f"it has no sheet {name!r}. Its sheets are {titles}.")
    visible = [each for each in sheets if each.sheet_state == "visible"]
    headers = {each: likeliest_header(_lines(each), wanted) for each in visible}
    filled = [each for each in visible if headers[each]]
    fitting = [each for each in filled if not absent(wanted, headers[each])]
    if len(fitting) > 1:
        titles = quoted([each.title for each in fitting], 12)
        raise SetupError(
            f"the sheets {titles} could each hold the rows. "
            f"Choose one with {option('sheet', '...')}."
        )
    return (fitting or filled or sheets)[0]


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some writers state a smaller size than they wrote
    count = widest = seen = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        seen += len(row)
        if cells := tidy(map(_shown, row)):
            count, widest = count + 1, max(widest, len(cells))
            yield f"row {number}", cells
        check_size(rows=count - 1, columns=widest, cells=max(seen, number))


def _fill_merged(sheet: Any, lines: list[Line], header: list[str]) -> None:
    """Give the value of a merged cell to each row that it spans, in its first column."""
    from openpyxl.worksheet.cell_range import CellRange

    rows = dict(lines)
    # openpyxl lists merged cells only when it holds the whole workbook in memory.
    with sheet._get_source() as source:
        ranges = [CellRange(each.decode()) for each in _MERGED.findall(source.read())]
    for merged in ranges:
        first, column = rows.get(f"row {merged.min_row}", []), merged.min_col - 1
        if first is header or column >= len(first):
            continue
        for number in range(merged.min_row + 1, merged.max_row + 1):
            if cells := rows.get(f"row {number}"):
                cells += [""] * (column + 1 - len(cells))
                cells[column] = first[column]


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":  # a formula's error, such as #N/A, is no value
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    if not (digits := _DIGITS_FORMAT.fullmatch(cell.number_format)):
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    whole, decimals, percent = digits.groups("")
    number = value * 100 if percent else value
    text = f"{number:0{len(whole) + len(decimals) + bool(decimals)}.{len(decimals)}f}"
    exact = f"{number:.15g}"
    return (text if float(text) == float(exact) else exact) + percent
