import errno
import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import probeline
from probeline import ProbelineError, Store
from probeline.activations.extractor import Extractor
from probeline.activations.model.truncated import TruncatedModel
from probeline.data import read_rows
from tests.activations.plain import assert_close, extractor
from tests.tiny import CHATML, make_model, make_tokenizer, toy_rows

ROWS = toy_rows(40)
KILLED_WHILE_WRITING = """
import os, pathlib, sys
import probeline, probeline.activations.extractor as extractor
from tests.tiny import toy_rows

extractor.JOB_TOKENS, write = 100, pathlib.Path.write_bytes
def write_half(path, content):
    if len(list(path.parent.glob("*.safetensors"))) == 3:
        write(path, content[: len(content) // 2])
        os.kill(os.getpid(), 9)
    return write(path, content)
pathlib.Path.write_bytes = write_half
probeline.extract(toy_rows(40), sys.argv[1], model=sys.argv[2], dtype="float32")
"""


@pytest.fixture
def extract(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("probeline.activations.extractor.JOB_TOKENS", 100)

    def run(rows=ROWS, name="store", **options):
        return probeline.extract(rows, tmp_path / name, **{"model": tiny_model, "dtype": "float32", **options})

    return run


@pytest.fixture
def computed(monkeypatch):
    """The windows that reach the model."""
    seen, run = [], TruncatedModel.run
    monkeypatch.setattr(TruncatedModel, "run", lambda self, windows: seen.extend(windows) or run(self, windows))
    return seen


def assert_whole(folder, wanted):
    store = Store.open(folder)
    assert store.rows == wanted.rows
    for at in range(len(store)):
        assert_close(store.activations(at), wanted.activations(at))
        assert (store.tokens(at) == wanted.tokens(at)).all()


def test_a_killed_extraction_resumes(extract, computed, tiny_model, tmp_path):
    folder, root = tmp_path / "store", Path(__file__).parents[3]
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, folder, tiny_model], cwd=root)
    assert killed.returncode == -signal.SIGKILL
    assert list(folder.rglob("*.unfinished"))
    with pytest.raises(ProbelineError, match="unfinished"):
        Store.open(folder)
    extract()
    assert 0 < len(computed) < len(ROWS) - 3
    assert not list(folder.rglob("*.unfinished"))
    assert_whole(folder, extract(name="clean"))


def test_a_full_disk_loses_nothing(extract, computed, tmp_path, monkeypatch):
    folder, before, write = tmp_path / "store", extract(ROWS[:5]), Path.write_bytes
    for room in (3, 0):
        writes = iter(range(room))

        def until_full(path, content, writes=writes):
            if next(writes, None) is None:
                write(path, content[:50])
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(path, content)

        with monkeypatch.context() as patch, pytest.raises(ProbelineError, match="No space left"):
            patch.setattr(Path, "write_bytes", until_full)
            extract()
        assert_whole(folder, before)
    computed.clear()
    extract()
    assert 0 < len(computed) < len(ROWS) - 8
    assert_whole(folder, extract(name="clean"))


def test_the_space_is_announced_and_refused_if_it_is_not_there(extract, tmp_path, monkeypatch, computed):
    store = extract(name="fits")
    tokens = store.lengths.sum()
    computed.clear()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(ProbelineError, match=f"{tokens:,} tokens need {tokens * (32 * 4 + 20) / 1000:.1f} kB"):
        extract()
    assert not computed


def test_two_writers_take_turns(extract, computed, tmp_path):
    wanted, start = extract(name="clean"), threading.Barrier(2)
    computed.clear()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: (start.wait(), extract()), range(2)))
    assert len(computed) == len(ROWS)
    assert_whole(tmp_path / "store", wanted)


@pytest.mark.parametrize("damage", ["last line", "half a line", "empty", "label"])
def test_damaged_rows_do_not_open(damage, extract, computed, tmp_path):
    wanted, file = extract(), tmp_path / "store" / "rows.jsonl"
    text = file.read_text()
    cut = {"last line": text[: text.rindex('{"id')], "half a line": text[:-20], "empty": ""}
    file.write_text(cut.get(damage, text.replace('"label": 1', '"label": null', 1)))
    with pytest.raises(ProbelineError, match=r"rows\.jsonl is damaged"):
        Store.open(file.parent)
    computed.clear()
    extract()
    assert not computed
    assert_whole(file.parent, wanted)


def test_a_damaged_shard_costs_only_its_rows(extract, computed, tmp_path):
    extract()
    shard = min((tmp_path / "store").glob("shards/*"))
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(ProbelineError, match=f"{shard.name} is damaged"):
        Store.open(tmp_path / "store")
    shard.unlink()
    with pytest.raises(ProbelineError, match="lacks rows r"):
        Store.open(tmp_path / "store")
    computed.clear()
    extract()
    assert 0 < len(computed) < 10
    assert_whole(tmp_path / "store", extract(name="clean"))


def test_manifests_that_are_damaged_or_newer(extract, tmp_path):
    wanted, file = extract(), tmp_path / "store" / "store.json"
    record = json.loads(file.read_text())
    for content, message in [
        ("{", "store.json is damaged"),
        (json.dumps(record).replace('"window": 256', '"window": 156'), "store.json is damaged"),
        (json.dumps({**record, "rows": None}), "store.json is damaged"),
        (json.dumps({**record, "version": 3}), "Upgrade"),
    ]:
        file.write_text(content)
        for use in (lambda: Store.open(file.parent), extract):
            with pytest.raises(ProbelineError, match=message):
                use()
    file.write_text(json.dumps(record))
    assert_whole(file.parent, wanted)


def test_a_store_is_not_reused_for_other_activations(extract, tmp_path):
    model = make_model(tmp_path / "model")
    wanted = extract(model=model)
    for name, value in {"layers": [1, 2], "roles": ["user"], "window": 64, "dtype": "bfloat16"}.items():
        with pytest.raises(ProbelineError, match=name):
            extract(model=model, **{name: value})
    make_tokenizer("Hello. " + CHATML).save_pretrained(model)
    with pytest.raises(ProbelineError, match="chat template"):
        extract(model=model)
    with pytest.raises(ProbelineError, match="Use one model"):
        extract(model=make_model(model, seed=1))
    with pytest.raises(ProbelineError, match="are not those of"):
        Extractor(wanted.source).model.run([])
    assert_whole(tmp_path / "store", wanted)


def test_a_probe_refuses_another_model_of_the_same_width(tiny_probe, tiny_model, extract, tmp_path):
    other = make_model(tmp_path / "other", seed=1)
    for use in ({"data": extract(model=other)}, {"text": "the boat", "model": other}):
        with pytest.raises(ProbelineError, match=f"{tiny_model}.*{other}"):
            probeline.score(tiny_probe, **use)


def test_a_finished_store_gains_rows_and_labels(extract, computed, tmp_path):
    extract([row["text"] for row in ROWS[:30]])
    extract()
    assert len(computed) == len(ROWS)
    assert_whole(tmp_path / "store", extract(name="clean"))


@pytest.mark.parametrize("first", [None, {"text": "moon moon"}, {"label": 1}, "no labels"])
def test_a_finished_store_loses_no_row_or_label(first, extract, computed, tmp_path):
    before = extract()
    rows = [row["text"] for row in ROWS] if first == "no labels" else ROWS[1:]
    rows = [{**ROWS[0], **first}, *rows] if isinstance(first, dict) else rows
    with pytest.raises(ProbelineError, match=r"holds rows r0.*delete .*rows\.jsonl"):
        extract(rows)
    assert_whole(tmp_path / "store", before)
    (tmp_path / "store" / "rows.jsonl").unlink()
    computed.clear()
    extract(rows)
    assert len(computed) <= 1
    assert_whole(tmp_path / "store", extract(rows, "clean"))


def test_a_folder_of_other_files_is_left_alone(extract, tmp_path):
    (tmp_path / "rows.jsonl").write_text("mine")
    with pytest.raises(ProbelineError, match="holds other files"):
        extract(name=".")
    assert (tmp_path / "rows.jsonl").read_text() == "mine"


def test_work_that_never_arrives_is_an_error(extract, tiny_model):
    with pytest.raises(ProbelineError, match=r"Rows r1 .* every node shares"):
        extractor(tiny_model).fill(extract(ROWS[:1]).shards, read_rows(ROWS[:2]), lambda _, jobs: [1] * len(jobs))
