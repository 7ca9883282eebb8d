import gzip
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline._util.errors import ProbelineError
from probeline.data import Columns, Message, ToolCall, read_records, read_rows
from probeline.data.readers.compressed import zstd

CLEAN = [{"text": 'Tea, or "café";\nplease', "label": 1}, {"text": "Rain", "label": 0}]
CELL = '"Tea, or ""café"";\nplease"'
BODY = f"{CELL},1\nRain,0\n"
CSV = "text,label\n" + BODY
LINES = "".join(json.dumps(record) + "\n" for record in CLEAN)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CSV),
        ("UPPER.CSV", CSV),
        ("mark.csv", "\ufeff" + CSV),
        ("windows.csv", CSV.replace("\n", "\r\n")),
        ("old-mac.csv", CSV.replace("\n", "\r")),
        ("semicolons.csv", f"text;label\n{CELL};1\n;\nRain;0,0\n"),
        ("tabs.csv", f"text\tlabel\n{CELL}\t1\nRain\t0"),
        ("tabs.tsv", f"text\tlabel\n{CELL}\t1\nRain\t0"),
        ("blank-rows.csv", f"\n,\ntext,label\n\n{CELL},1\n , \nRain,0\n\n"),
        ("headers.csv", " TEXT , Label \n" + BODY),
        ("spaced.csv", f"label, text\n1, {CELL}\n0, Rain\n"),
        ("trailing.csv", f"text,label,,\n{CELL},1,,\nRain,0,,\n"),
        ("index.csv", f",text,label\n0,{CELL},1\n1,Rain,0\n"),
        ("title.csv", "My rows,\n" + CSV),
        ("title-comma.csv", "Export, March\n\n" + CSV),
        ("title-like-header.csv", "Conversations\n" + CSV),
        ("excel.csv", "sep=,\n" + CSV),
        ("ansi.csv", CSV.encode("cp1252")),
        ("unicode.tsv", f"text\tlabel\r\n{CELL}\t1\r\nRain\t0".encode("utf-16")),
        ("powershell.json", json.dumps(CLEAN, indent=4, ensure_ascii=False).replace("\n", "\r\n").encode("utf-16")),
        ("rows.csv.gz", gzip.compress(CSV.encode("cp1252"), mtime=0)),
        ("rotated.jsonl.2.GZ", gzip.compress(LINES.encode(), mtime=0)),
        ("frames.jsonl.zst", b"".join(zstd.compress(line.encode()) for line in LINES.splitlines(keepends=True))),
        ("clean.jsonl", LINES),
        ("messy.ndjson", "\ufeff\n" + LINES.replace("\n", "\r\n\r\n").replace("label", " Label")),
        ("lines.json", LINES),
        ("array.json", json.dumps(CLEAN, indent=2)),
        ("array.jsonl", json.dumps(CLEAN)),
        ("wrapped.json", json.dumps({"version": 1, "data": CLEAN})),
    ],
)
def test_files_as_people_save_them(saved, name, content):
    rows = read_rows(saved(name, content))
    assert [(row.id, row.text, row.label) for row in rows] == [(0, CLEAN[0]["text"], 1), (1, "Rain", 0)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("long.csv", CSV + "Sun, at last,1\n", "long.csv, line 5: the row has 3 cells and the header has 2"),
        ("short.csv", CSV + "Sun\nat last,1\n", "line 5: the row has 1 cells"),
        ("open.csv", CSV + '"Sun,1\nSnow,0\n', "line 5: a quote is opened and never closed"),
        ("stray.csv", CSV + '"Sun,1\n"Snow",0\n', "line 5: .*double quotes"),
        ("twice.csv", "text,text,label\na,b,1\n", "line 1: the name 'text' appears twice"),
        ("case.csv", "text,label,Label\na,0,1\n", "line 2: 'label' and 'Label' are both filled"),
        ("cell-says-text.csv", "prompt;form\nHi;chat\nHo;text\nHa;chat\n", "columns are 'prompt', 'form'"),
        ("header.csv", "text,label\n", "has no rows"),
        ("empty.jsonl", "", "has no rows"),
        ("cut.jsonl", LINES + '{"text": "Su', "line 3: this is not valid JSON"),
        ("twice.jsonl", '{"text": "a", "text": "b"}', "line 1: the name 'text' appears twice"),
        ("number.jsonl", LINES + "7", "line 3: 7 is not a row"),
        ("deep.jsonl", LINES + "[" * 500 + "]" * 500, "line 3: it is nested more than 100"),
        pytest.param("deeper.jsonl", "[" * 100_000, "line 1: it is nested more than 100", id="deeper"),
        ("fake.parquet", CSV, "not a whole Parquet file"),
        ("sheet.xls", CSV, "must end in .jsonl"),
        ("sheet.xlsx", CSV, "not a whole Excel workbook"),
        ("fake.csv.gz", CSV, r"not a whole \.gz file"),
        ("fake.csv.zst", CSV, r"not a whole \.zst file"),
    ],
)
def test_damaged_files_name_the_cause(saved, name, content, message):
    with pytest.raises(ProbelineError, match=message):
        read_rows(saved(name, content))


def test_missing_file(tmp_path):
    with pytest.raises(ProbelineError, match=r"Cannot read .*gone\.csv"):
        read_rows(tmp_path / "gone.csv")


def test_a_string_is_always_a_path():
    with pytest.raises(ProbelineError, match="put texts in a list"):
        read_rows("Is it raining?", labels="ignore")


def test_one_column_needs_no_quotes(saved):
    rows = read_rows(saved("one.csv", 'text\nA, text, b; c\n"d, e"\ntext\n'), labels="ignore")
    assert [row.text for row in rows] == ["A, text, b; c", "d, e", "text"]


def test_huge_cell_and_odd_characters(saved):
    text = "word\0\u2028 " * 1_000_000
    assert read_rows(saved("huge.csv", f"text,label\n{text},1\n"))[0].text == text
    assert read_rows(saved("cut.jsonl", r'{"text": "a\ud83d", "label": 1}'))[0].text == "a\ufffd"


@pytest.mark.parametrize(("cells", "ids"), [(("7", "8.0"), [7, 8]), (("7", "007"), ["7", "007"])])
def test_csv_ids(saved, cells, ids):
    path = saved("ids.csv", "id,text,label\n" + "".join(f"{cell},Hi,1\n" for cell in cells))
    assert [row.id for row in read_rows(path)] == ids


def test_records_of_any_table(saved):
    (record,) = read_records(saved("scores.csv", "Scores\nID; Logit\n\na;0.5\n"), expect=["logit"])
    assert record.place.endswith("scores.csv, line 4")
    assert (record.get("id"), record.get("logit"), record.get("other")) == ("a", "0.5", None)


CHATS = [
    {"id": 4, "label": 1, "messages": [{"role": "user", "content": "Hi"}]},
    {"id": 9, "label": 0, "messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "go"}}]}]},
]


def test_frames_tables_and_parquet(tmp_path):
    import datasets
    import pandas
    import pyarrow.parquet

    table = pyarrow.Table.from_pylist(CHATS)
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    dataset = datasets.Dataset.from_list(CHATS[::-1]).select([1, 0])
    frames = [pandas.DataFrame(CHATS), table.to_pandas(), pandas.DataFrame(CHATS).convert_dtypes()]
    for source in [table, tmp_path / "rows.parquet", dataset, dataset.with_format("numpy"), *frames]:
        assert [(row.id, row.label, row.messages) for row in read_rows(source)] == [
            (4, 1, (Message("user", "Hi"),)),
            (9, 0, (Message("assistant", "", calls=(ToolCall("go", ""),)),)),
        ]


def test_gaps_and_repeated_columns_in_a_frame():
    import pandas

    frame = pandas.DataFrame({"text": ["a", None], "label": [1, None]})
    for source in (frame, frame.convert_dtypes()):
        with pytest.raises(ProbelineError, match="row 1: the text is empty"):
            read_rows(source)
    with pytest.raises(ProbelineError, match="'text' appears twice"):
        read_rows(pandas.DataFrame([["a", "b"]], columns=["text", "text"]))


def test_dataset_dict_names_the_splits():
    from datasets import Dataset, DatasetDict

    part = Dataset.from_list(CLEAN)
    rows = read_rows(DatasetDict(train=part, dev=part))
    assert [(row.id, row.split) for row in rows] == list(enumerate(["train"] * 2 + ["validation"] * 2))
    whole_file = DatasetDict(train=part.add_column("split", ["train", "test"]))
    assert [row.split for row in read_rows(whole_file)] == ["train", "test"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(["text", "label", "1", *',;\t"\n\r \0[]{}:'])), st.sampled_from(["csv", "json"]))
def test_any_file_gives_rows_or_a_clear_error(tmp_path_factory, pieces, suffix):
    path = tmp_path_factory.getbasetemp() / f"fuzz.{suffix}"
    path.write_text("".join(pieces))
    try:
        rows = read_rows(path, Columns(), "optional")
    except ProbelineError as error:
        assert path.name in str(error)
    else:
        assert rows and all(row.text.strip() for row in rows)


def test_import_is_light():
    heavy = "{'torch', 'numpy', 'pandas', 'pyarrow'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, probeline.data; assert not {heavy} & set(sys.modules)"],
        check=True,
    )
