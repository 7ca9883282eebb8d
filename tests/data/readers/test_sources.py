import gzip
import io
import json
import sys
from pathlib import Path

import pytest

import probeline
from probeline._util.errors import ProbelineError
from probeline.cli import main
from probeline.data import iter_rows, read_rows
from tests.tiny import toy_rows


def write(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "".join(json.dumps(record) + "\n" for record in records).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def test_a_folder_is_read_in_order_and_names_what_it_skips(tmp_path, caplog):
    for name in ("b.jsonl.gz", "a.jsonl", "day/c.json", ".old.jsonl", "rows.txt", "store/rows.jsonl", ".DS_Store"):
        write(tmp_path / name, {"text": name})
    write(tmp_path / "store/store.json")
    write(tmp_path / "empty.jsonl")
    rows = read_rows(tmp_path, labels="ignore")
    assert [(row.id, row.text) for row in rows] == [(0, "a.jsonl"), (1, "b.jsonl.gz"), (2, "day/c.json")]
    assert ": .old.jsonl, rows.txt, store." in caplog.text and "empty.jsonl has no rows" in caplog.text


@pytest.mark.parametrize(("name", "message"), [("notes.txt", "holds no files of rows"), ("0.npz", "with extract")])
def test_folders_without_rows(tmp_path, name, message):
    write(tmp_path / name)
    with pytest.raises(ProbelineError, match=message):
        read_rows(tmp_path)


@pytest.mark.parametrize("labels", ["optional", "ignore"])
def test_ids_stay_unique_across_files(tmp_path, labels):
    first = write(tmp_path / "a/rows.jsonl", {"id": 1, "text": "Tea"})
    second = write(tmp_path / "b/rows.jsonl", {"id": 1, "text": "Rain"}, {"id": 2, "text": "Sun"})
    for source in (tmp_path, [first, second, first]):
        assert [row.id for row in iter_rows(source, labels=labels)] == [1, "b/rows.jsonl:1", 2]


@pytest.mark.parametrize(
    "content", ['{"text": "Café", "label": 1}', '[{"text": "Café", "label": 1}]', "text;label\nCafé;1"]
)
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode("utf-16"))))
    assert [(row.text, row.label) for row in iter_rows(Path("-"))] == [("Café", 1)]


def test_commands_take_several_files_and_verbs_a_folder(tmp_path, tiny_model, capsys):
    rows, logs = toy_rows(60), tmp_path / "logs"
    paths = [str(write(logs / "a.jsonl", *rows[:25])), str(write(logs / "b.jsonl.gz", *rows[25:]))]
    probe, store = str(tmp_path / "my.probe"), str(logs / "store")
    main(["train", *paths, "--model", tiny_model, "--arch", "linear", "-o", probe])
    main(["extract", *paths, "--model", tiny_model, "-o", store])
    capsys.readouterr()
    main(["score", probe, *paths])
    ids = [row["id"] for row in rows]
    assert [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()] == ids
    assert [each.id for each in probeline.score(probe, str(logs))] == ids
    assert [row.id for row in probeline.extract(logs, store, model=tiny_model).rows] == ids
    for data in (logs, list(map(Path, paths))):
        with pytest.raises(ProbelineError, match="would replace an input"):
            probeline.evaluate(probe, data, report=paths[0])
