import json
import pickle
import select
import subprocess
import sys
import tracemalloc

import pytest

import probeline
from probeline._util.errors import ProbelineError
from probeline.activations.model.truncated import TruncatedModel
from probeline.activations.store.index import ShardIndex
from probeline.activations.store.row_file import RowFile
from probeline.cli import main
from probeline.data import read_rows
from tests.activations.plain import assert_close
from tests.tiny import toy_rows

ROWS = toy_rows(60)


@pytest.fixture
def small_batches(monkeypatch):
    for module in ("data.read", "activations.dataset", "activations.extractor"):
        monkeypatch.setattr(f"probeline.{module}.BATCH_BYTES", 3000)
    monkeypatch.setattr("probeline.activations.store.row_file.IN_MEMORY_BYTES", 1000)


def saved(path, rows, end=""):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows) + end)
    return path


def test_batches_give_the_scores_and_the_store_of_the_whole(request, tiny_probe, tiny_model, tmp_path):
    options = {"model": tiny_model, "dtype": "float32"}
    whole = probeline.extract(ROWS, tmp_path / "whole", **options)
    wanted = pytest.approx([each.logit for each in probeline.score(tiny_probe, whole)], abs=1e-3)
    request.getfixturevalue("small_batches")
    probeline.extract(ROWS[:20], tmp_path / "parts", **options)
    made = probeline.extract(ROWS, tmp_path / "parts", **options)
    assert (tmp_path / "parts/rows.jsonl").read_bytes() == (tmp_path / "whole/rows.jsonl").read_bytes()
    for store in (made, probeline.Store.open(tmp_path / "parts")):
        assert isinstance(store.rows, RowFile)
        assert store.rows == pickle.loads(pickle.dumps(store)).rows == read_rows(ROWS)
        assert store.rows[-2:] == [whole.rows[-2], store.rows[-1]]
        assert_close(store.activations(-1), whole.activations(-1))
    for data in (ROWS, made):
        assert [each.logit for each in probeline.score(tiny_probe, data, dtype="float32")] == wanted
    assert probeline.train(made, seeds=1).threshold is not None
    with pytest.raises(ProbelineError, match="holds rows r0,"):
        probeline.extract(ROWS[1:], tmp_path / "parts", **options)


def test_scores_come_before_the_rest_is_read_and_repeats_run_once(small_batches, tiny_probe, monkeypatch):
    read, computed, run = [], [], TruncatedModel.run
    monkeypatch.setattr(TruncatedModel, "run", lambda self, windows: computed.extend(windows) or run(self, windows))
    scores = probeline.iter_scores(tiny_probe, (read.append(at) or f"moon {at % 3}" for at in range(1000)))
    assert next(scores).id == 0 and len(read) < 20
    assert [each.id for each in scores] == list(range(1, 1000))
    assert len(computed) == 3


@pytest.mark.parametrize("verb", ["score", "extract"])
def test_text_is_not_held(small_batches, tiny_probe, tiny_model, tmp_path, verb):
    def peak(count):
        rows = ({"id": f"r{at}", "text": ROWS[at % 5]["text"], "note": f"{at} " * 3000} for at in range(count))
        path = saved(tmp_path / "log.jsonl", rows)
        tracemalloc.start()
        if verb == "score":
            assert len(probeline.score(tiny_probe, path)) == count
        else:
            assert len(probeline.extract(path, tmp_path / str(count), model=tiny_model)) == count
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size, path.stat().st_size

    _, (few, _), (many, size) = peak(5), peak(200), peak(800)
    assert many - few < size / 20


def test_the_index_is_small_for_each_row():
    keys = [[sys.intern(f"{shard:016}{at:016}") for at in range(1000)] for shard in range(20)]
    tracemalloc.start()
    index = ShardIndex({})
    for shard, own in enumerate(keys):
        index.add(str(shard), [(key, 0, 500, 500) for key in own])
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size / len(index) < 120


def test_a_late_bad_row_loses_nothing(small_batches, tiny_probe, tiny_model, tmp_path, capsys):
    path, store = saved(tmp_path / "log.jsonl", ROWS, '{"text": "cut'), tmp_path / "store"
    probeline.extract(ROWS[:10], store, model=tiny_model)
    for command, lines in (
        (["score", tiny_probe, path], 60),
        (["extract", path, "--model", tiny_model, "-o", store], 0),
    ):
        with pytest.raises(SystemExit, match="2"):
            main(list(map(str, command)))
        out, error = capsys.readouterr()
        assert len(out.splitlines()) == lines and "line 61: this is not valid JSON" in error
    assert len(probeline.Store.open(store)) == 10


def test_a_slow_pipe_gets_each_result_before_the_next_row(tiny_probe):
    command = [sys.executable, "-m", "probeline", "score", tiny_probe, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for row in ROWS[:3]:
            process.stdin.write(json.dumps(row).encode() + b"\n")
            assert select.select([process.stdout], [], [], 120)[0]
            assert json.loads(process.stdout.readline())["id"] == row["id"]
        process.stdin.write(b'{"text": ""}\n')
        assert process.wait(120) == 2
