"""`load_rows`, beside the library call that gives the same rows and checks nothing."""

import csv
import json
from contextlib import closing
from functools import partial
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet

from bench.speed.tickets import tickets
from bench.speed.timing import OURS, case
from textopt_cli.data import load_rows

reading = partial(case, 100, 100_000, per="row")


def table(count):
    return [{"id": number, **row} for number, row in enumerate(tickets(count))]


def beside(path, peer, read):
    return {
        OURS: lambda: len(load_rows(path, ["text"], expected="expected")),
        peer: lambda: len(read(path)),
    }


@reading(name="csv")
def csv_file(count):
    with open("rows.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["id", "text", "expected"])
        writer.writeheader()
        writer.writerows(table(count))

    def read(path):
        with open(path, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return beside("rows.csv", "`csv.DictReader`", read)


@reading()
def jsonl(count):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, table(count))))

    def read(path):
        with open(path) as file:
            return list(map(json.loads, file))

    return beside("rows.jsonl", "`json.loads`", read)


@reading()
def xlsx(count):
    book, rows = openpyxl.Workbook(write_only=True), table(count)
    sheet = book.create_sheet()
    for cells in [rows[0], *(row.values() for row in rows)]:
        sheet.append(list(cells))
    book.save("rows.xlsx")

    def read(path):
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            header, *lines = book.active.values
        return [dict(zip(header, line, strict=True)) for line in lines]

    return beside("rows.xlsx", "openpyxl, read-only", read)


@reading()
def parquet(count):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table(count)), "rows.parquet")
    return beside(
        "rows.parquet", "pyarrow", lambda path: pyarrow.parquet.read_table(path).to_pylist()
    )
