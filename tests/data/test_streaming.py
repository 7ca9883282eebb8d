import gzip
import io
import json
import sys
import tracemalloc
from collections import deque
from itertools import chain, count, repeat
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline._util.errors import ProbelineError
from probeline.data import Columns, iter_rows, read, read_rows
from probeline.data.readers.compressed import zstd
from probeline.data.readers.delimited import read_delimited
from probeline.data.readers.json_text import read_json
from probeline.data.readers.text import LONGEST_ROW

VALUES = st.recursive(st.none() | st.booleans() | st.floats(allow_nan=False) | st.text(), st.lists, max_leaves=5)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(read, "BATCH_BYTES", 20_000)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.fixed_dictionaries({"text": VALUES}), max_size=4), st.integers(1, 30), st.sampled_from([None, 2]))
def test_json_gives_the_same_values_however_it_is_cut(rows, size, indent):
    for text in (json.dumps(rows, indent=indent), "\n".join(json.dumps(row, indent=indent) for row in rows)):
        blocks = (text[at : at + size] for at in range(0, len(text), size))
        assert [value for _, value in read_json(blocks, "rows", ())] == rows


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "jsonl.gz"])
def test_memory_does_not_grow_with_the_rows(tmp_path, small_batches, suffix):
    def peak(rows):
        path, records = tmp_path / f"rows.{suffix}", [(f"r{at}", f"{at} " * 100, at % 2) for at in range(rows)]
        lines = [json.dumps(dict(zip(("id", "text", "label"), each, strict=True))) for each in records]
        text = "\n".join(
            ["id,text,label", *(",".join(map(str, each)) for each in records)] if suffix == "csv" else lines
        )
        path.write_bytes(gzip.compress(text.encode(), 1) if suffix.endswith("gz") else text.encode())
        tracemalloc.start()
        (last,) = deque(iter_rows(path), maxlen=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert last.id == f"r{rows - 1}"
        return size

    assert peak(8000) < 1.3 * peak(2000)


def test_batches_give_the_rows_of_the_whole(small_batches, caplog):
    records = [{"text": f"Row {at}", "label": "no" if at < 400 else "eval"} for at in range(500)]
    assert list(iter_rows(records, Columns(positive="eval"))) == read_rows(records, Columns(positive="eval"))
    assert "count as negative" not in caplog.text


@pytest.mark.parametrize(
    ("late", "message"),
    [({"label": "maybe"}, r"3 values.*'maybe' \(row 500\)"), ({"id": 3}, "row 500: the id 3 is also that of row 3")],
)
def test_a_late_row_is_checked_against_earlier_batches(small_batches, late, message):
    records = [{"text": "Tea", "label": at % 2} for at in range(500)]
    with pytest.raises(ProbelineError, match=message):
        list(iter_rows([*records, {"text": "Tea", "label": 1, **late}]))


@pytest.mark.parametrize("bad", [b'{"text": ""}', b'{"text": "Su', b"7", b'{"text": "\xff"}'])
def test_rows_before_a_bad_line_are_given(monkeypatch, tmp_path, bad):
    content = '{"text": "Café"}\n'.encode() * 20_000 + bad + b'\n{"text": "Rain"}\n'
    (tmp_path / "rows.jsonl").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    for source in (tmp_path / "rows.jsonl", Path("-")):
        rows = []
        with pytest.raises(ProbelineError, match="line 20001: "):
            rows.extend(iter_rows(source, labels="ignore"))
        assert len(rows) == 20_000


@pytest.mark.parametrize(
    ("start", "filler"),
    [('{"text": "', "a"), ('[{"text": "', "a"), ("", " "), ("text,id\n", "a"), ('text,id\n"', "a" * 999 + "\n")],
)
def test_an_endless_row_is_refused_at_the_limit(start, filler):
    taken, block = count(), filler * (1_000_000 // len(filler))
    blocks = chain([start], (each for each, _ in zip(repeat(block), taken)))
    items = read_delimited(blocks, "rows", ",", ["text"]) if "id" in start else read_json(blocks, "rows", ())
    with pytest.raises(ProbelineError, match="over 64,000,000 characters"):
        list(items)
    assert next(taken) < LONGEST_ROW / len(block) + 4


def test_an_array_may_be_larger_than_a_row():
    row = json.dumps({"text": "a" * 1_000_000})
    blocks = chain(["["], repeat(row + ",", 70), [row + "]"])
    assert [place for place, _ in read_json(blocks, "rows.json", ())][-1] == "rows.json, row 70"


@pytest.mark.parametrize(("name", "compress"), [("rows.jsonl.gz", gzip.compress), ("rows.jsonl.zst", zstd.compress)])
def test_compressed_files_that_expand_too_far_or_are_cut(tmp_path, name, compress):
    (tmp_path / name).write_bytes(compress(b'"a"\n' * 2_000_000))
    with pytest.raises(ProbelineError, match="expands too far"):
        read_rows(tmp_path / name, labels="ignore")
    (tmp_path / name).write_bytes(compress(b'"a"\n' * 100)[:-4])
    with pytest.raises(ProbelineError, match="is not a whole"):
        read_rows(tmp_path / name, labels="ignore")
