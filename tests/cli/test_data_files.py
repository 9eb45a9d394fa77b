import datetime
import json
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from textopt_cli.data import DataWarning, limits, load_rows
from textopt_core import SetupError

CLEAN = [
    {"text": 'Café, "you"\nthere', "label": "007"},
    {"text": "NA", "label": "1.10"},
    {"text": "a; b", "label": "None"},
]
CELL = '"Café, ""you""\nthere"'
GRID = [["text", "label"], *(list(row.values()) for row in CLEAN)]


def load(name, content=None, **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_rows(name, ["text"], expected="label", **options)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("rows.xlsx")
    return book


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"text,label\n{CELL},007\nNA,1.10\na; b,None\n"),
        (
            "a.CSV",
            f'\ufeffLabel; Text \n007;{CELL}\n;\n\n1.10;NA\nNone;"a; b"'.replace("\n", "\r\n"),
        ),
        ("a.csv", f"text,label\n{CELL},007\nNA,1.10\na; b,None\n".replace("\n", "\r")),
        ("a.tsv", f"Tickets, May\n\ntext\tlabel\t\n{CELL}\t007 \t\nNA\t1.10\t\na; b\tNone\n"),
        ("a.csv", f"sep=|\ntext|label\n{CELL}|007\ntext|label\nNA|1.10\na; b|None\n"),
        ("a.csv", f"Label,,\n,text, label\n0, {CELL}, 007\n1,NA,1.10\n2,a; b,None\n"),
        ("a.csv", f'text,label\n{CELL},007\n\ufeff"text","label"\nNA,1.10\nText,Label\na; b,None'),
        ("a.json", json.dumps(CLEAN, indent=2)),
        ("a.json", "\ufeff" + json.dumps({"version": 2, "tags": ["a"], "rows": CLEAN})),
        ("a.json", "\n".join(map(json.dumps, CLEAN))),
        ("a.jsonl", "\r\n\r\n".join(map(json.dumps, CLEAN)).replace('"text"', '" Text"')),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(name, content):
    assert load(name, content) == CLEAN


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_commas_in_every_row_do_not_make_the_comma_the_delimiter(delimiter):
    rows = [{"text": f"Hello, order {n}, please", "label": "late, lost"} for n in range(50)]
    lines = [delimiter.join(cells) for cells in (GRID[0], *(row.values() for row in rows))]
    assert load("a.csv", "\n".join(lines)) == rows


def test_a_byte_order_mark_is_dropped_whatever_the_encoding_is_called():
    assert load("a.csv", '\ufeff"text",label\na,b', encoding="utf-8") == [
        {"text": "a", "label": "b"}
    ]


def test_a_time_that_python_cannot_hold_is_refused_with_the_cause():
    times = pyarrow.array([2**60], pyarrow.timestamp("us"))
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a"], "label": times}), "a.parquet")
    with pytest.raises(SetupError, match=r"cannot be read as Parquet.*out of range"):
        load("a.parquet")


def test_parquet_and_xlsx_give_the_same_rows():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(CLEAN), "rows.parquet")
    workbook(Notes=[["Read me"]], Rows=[["Tickets"], [], *([None, *row] for row in GRID)])
    assert load("rows.parquet") == load("rows.xlsx") == CLEAN


def test_other_columns_are_kept_and_named_alike_however_they_are_spelled():
    Path("a.csv").write_text("Customer ID;Ticket Text\n007;a,b,c\n")
    assert load_rows("a.csv") == [{"customer_id": "007", "ticket_text": "a,b,c"}]
    assert load_rows("a.csv", ["customerId"]) == [{"customerId": "007", "ticket_text": "a,b,c"}]


def test_a_workbook_gives_what_its_cells_show():
    shown = {
        "007": (7, "000"),
        "1.10": (1.1, "0.00"),
        "1.125": (1.125, "0.00"),
        "7%": (0.07, "0%"),
        "3": (3, "General"),
        "TRUE": (True, "General"),
        "2024-02-01": (datetime.date(2024, 2, 1), "dd/mm/yyyy"),
        "a\nb": ("a_x000D_\nb", "@"),
    }
    book = workbook(Rows=[GRID[0], *(["x", value] for value, _ in shown.values())])
    for number, (_, form) in enumerate(shown.values(), 2):
        book["Rows"].cell(number, 2).number_format = form
    book.save("rows.xlsx")
    assert [row["label"] for row in load("rows.xlsx")] == list(shown)


def test_two_fitting_sheets_are_not_guessed_between():
    workbook(Old=GRID[:2], New=GRID)
    with pytest.raises(SetupError, match='"Old", "New" could each'):
        load("rows.xlsx")
    assert load("rows.xlsx", sheet="new") == CLEAN
    with pytest.raises(SetupError, match="no sheet 'x'"):
        load("rows.xlsx", sheet="x")


def test_rows_without_a_reference_are_reported_and_left_out():
    with pytest.warns(DataWarning, match=r"2 row\(s\) have no 'label'.*line 3, line 5"):
        assert len(load("a.csv", "text,label\na,0\nb, \nc,x\nTotal\n")) == 2
    rows = '{"text":"a","label":0} {"text":"b","label":false}\n{"text":"c","label":NaN}'
    with pytest.warns(DataWarning, match="line 2"):
        assert [row["label"] for row in load("a.jsonl", rows + '\n{"text":"d"}')] == [0, False]
    workbook(Rows=[*GRID, ["x", "#N/A"], ["y", "=A1"]])
    with pytest.warns(DataWarning, match="row 5, row 6"):
        assert load("rows.xlsx") == CLEAN


def test_a_column_named_expected_holds_the_reference_without_being_named():
    Path("a.csv").write_text("Text,Expected\na,b\nc,\n")
    with pytest.warns(DataWarning, match="have no 'expected' and were left out: line 3"):
        assert load_rows("a.csv") == [{"text": "a", "expected": "b"}]


def test_an_empty_input_is_reported():
    with pytest.warns(DataWarning, match="have no 'text' and were kept: line 2"):
        assert load("a.csv", "id,text,label\n1,,a\n2,b,c\n")[0]["text"] == ""


def test_another_encoding_is_named_and_not_guessed():
    with pytest.raises(SetupError, match=r"not UTF-8.*encoding="):
        load("a.csv", "text,label\ncafé,a\n".encode("cp1252"))
    assert load("a.csv", encoding="cp1252")[0]["text"] == "café"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id;text\n1;2\n", 'no column \'label\'. Its columns are "id", "text"'),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.csv", "text,label\nhi,\n", "its rows have no 'label'"),
        ("a.csv", "id,text,label\n1,,a\n", "its rows have no 'text'"),
        ("a.csv", "text,label\nhi, you,a\n", "line 2 has more cells"),
        ("a.csv", 'text,label\n"hi,a\nb,c\n', "line 2 has a quote"),
        ("a.csv", "text,Label,label\na,b,c\n", "two columns are named 'label'"),
        ("a.json", '[{"text": "a", "label": "b"},]', "not valid JSON.*line 1.*trailing commas"),
        ("a.json", "```json\n[]\n```", "not valid JSON at '```json'"),
        ("a.json", '[{"text": "a", "label": "b", "label": "c"}]', "'label' twice"),
        ("a.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "several lists of rows"),
        ("a.json", '{"text": ["a", "b"], "label": ["c", "d"]}', "holds columns, not rows"),
        ("a.json", '{"text": {"0": 1, "1": 2}, "label": {"0": 3, "1": 4}}', "holds columns"),
        ("a.json", "[1]", "row 1 is not an object"),
        ("a.jsonl", '{"text": "\\ud83d", "label": "b"}', "half of a character"),
        ("a.jsonl", '{"text": ' + "[" * 60 + "]" * 60 + "}", "over 50 levels"),
        pytest.param("a.json", "[" * 100_000, "over 50 levels", id="deep"),
        pytest.param("a.csv", "text,label" + ",a" * 2000, "over 1,000 columns", id="wide"),
        ("a.xlsx", "text,label", "cannot be read as a workbook"),
        ("a.parquet", "text,label", "cannot be read as Parquet"),
        ("a.xls", "", "save it as .csv"),
        ("missing.csv", None, "No such file"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(name, content, message):
    with pytest.raises(SetupError, match=f"{name}: .*{message}"):
        load(name, content)


def test_a_title_is_never_taken_for_the_header():
    Path("a.csv").write_text("Tickets,,\nid,text,label\n1,a,b\n")
    with pytest.raises(SetupError, match="If a title is above the header"):
        load_rows("a.csv")


def test_a_long_cell_is_read_whole():
    assert len(load("a.csv", f'text,label\n"{"x" * 300_000}",a\n')[0]["text"]) == 300_000


def test_sizes_are_limited_also_when_packed(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    monkeypatch.setattr(limits, "MAX_ROWS", 200)
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 200_000)
    repeated = pyarrow.Table.from_pylist([{"text": "x" * 2000, "label": "a"}] * 100)
    pyarrow.parquet.write_table(repeated, "a.parquet")
    Path("a.csv").write_text("x" * 200_000)
    for name in ("a.xlsx", "a.parquet", "a.csv"):
        with pytest.raises(SetupError, match="over 100,000 bytes"):
            load(name)
    with pytest.raises(SetupError, match="over 200 rows"):
        load("a.csv", "text,label\n" + "a,b\n" * 201)
