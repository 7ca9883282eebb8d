import datetime
import zipfile

import pytest
from openpyxl import Workbook

from probeline._util.errors import ProbelineError
from probeline.data import read_rows


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def edit_sheet(path, old, new):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, content in parts.items():
            book.writestr(name, content.replace(old, new))


def test_a_sheet_as_people_save_it(tmp_path):
    rows = [
        ["Labelled in March"],
        [],
        [None, "ID", " Text", "Label", "day"],
        [None, 7, "Tea_x000D_\nplease", True, datetime.date(2024, 3, 1)],
        [],
        [None, 8.0, 42, 0, None, "check"],
    ]
    first, second = read_rows(workbook(tmp_path / "rows.xlsx", rows=rows))
    assert [(row.id, row.text, row.label) for row in (first, second)] == [(7, "Tea\nplease", 1), (8, "42", 0)]
    assert (first.extra["day"], second.extra["column 6"]) == ("2024-03-01", "check")


def test_every_sheet_of_rows_is_read_and_the_others_are_named(tmp_path, caplog):
    notes = [["column", "meaning"], ["text", "what was said"]]
    train, test = ([["text", "label"], [text, label]] for text, label in (("Tea", 1), ("Rain", 0)))
    rows = read_rows(workbook(tmp_path / "rows.xlsx", notes=notes, Train=train, empty=[], Test=test, old=train))
    assert [(row.id, row.text, row.split) for row in rows] == [(0, "Tea", "train"), (1, "Rain", "test")]
    assert "'notes' has no known column" in caplog.text and "'old' is hidden" in caplog.text


def test_a_formula_gives_its_saved_value_or_is_refused(tmp_path):
    path = workbook(tmp_path / "rows.xlsx", rows=[["text", "label"], ["Tea", "=2-1"]])
    with pytest.raises(ProbelineError, match="sheet 'rows', cell B2: the formula has no saved value"):
        read_rows(path)
    edit_sheet(path, b"<f>2-1</f>", b"<f>2-1</f><v>1</v>")
    assert read_rows(path)[0].label == 1


def test_errors_name_the_sheet_and_the_row(tmp_path):
    with pytest.raises(ProbelineError, match="sheet 'rows', row 3: the text is empty"):
        read_rows(workbook(tmp_path / "rows.xlsx", rows=[["text", "label"], ["Tea", 1], [None, 0]]))


def test_a_workbook_that_expands_too_far_is_refused(tmp_path):
    path = workbook(tmp_path / "rows.xlsx", rows=[["text", "label"], ["Tea", 1]])
    edit_sheet(path, b"<sheetData>", b"<sheetData>" + b" " * 51_000_000)
    with pytest.raises(ProbelineError, match="expands too far"):
        read_rows(path)
