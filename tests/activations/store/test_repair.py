import json
import pickle
import shutil

import pytest

import probeline
from probeline._util.errors import ProbelineError
from probeline.activations.extractor import Extractor
from probeline.activations.store import cache
from probeline.activations.store.store import Store
from probeline.cli import main
from probeline.data import read_rows
from tests.activations.plain import assert_close, extractor
from tests.tiny import toy_rows

ROWS = toy_rows(40)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("probeline.activations.extractor.JOB_TOKENS", 100)
    return tmp_path / "cache"


def damage(folder, kind):
    for shard in sorted(folder.rglob("*.safetensors"))[::2]:
        content = bytearray(shard.read_bytes())
        if kind == "values":
            start = 8 + int.from_bytes(content[:8], "little")
            content[start + json.loads(content[8:start])["layer_2"]["data_offsets"][1] - 2] ^= 1
        shard.unlink()  # A new file, since the old one may be mapped.
        if kind != "deleted":
            shard.write_bytes({"header": content[:40], "end": content[:-9]}.get(kind, content))
    if kind == "manifest":
        next(folder.rglob("store.json")).write_text("{")
        for note in folder.glob("models/*"):
            note.write_bytes(note.read_bytes()[:-3])


@pytest.mark.parametrize("kind", ["header", "end", "values", "manifest"])
def test_verbs_give_the_same_results_from_a_damaged_cache(root, tiny_model, kind, tmp_path, capsys):
    def logits(probe):
        return [each.logit for each in probeline.score(probe, ROWS)]

    options = {"model": tiny_model, "arch": "linear", "seeds": 1}
    probeline.train(ROWS, **options).save(path := tmp_path / "my.probe")
    wanted = pytest.approx(logits(path), abs=0.05)
    damage(root, kind)
    main(["score", str(path), "--text", "a new zebra"])
    assert "logit" in capsys.readouterr().out
    assert logits(path) == wanted
    damage(root, kind)
    assert logits(probeline.train(ROWS, **options)) == wanted
    assert "damaged" not in cache.entries()[0].description


@pytest.mark.parametrize("kind", ["values", "deleted", "cleared"])
def test_damage_that_comes_after_filling_is_repaired_when_it_is_read(root, tiny_model, kind):
    ours, rows = extractor(tiny_model), read_rows([*ROWS[:10], {"text": "the boat " * 400, "label": 0}])
    clean = Store(ours.source, rows, ours.fill_cache(rows))
    wanted = [(clean.activations(at), clean.tokens(at)) for at in range(len(rows))]
    for order in (range(len(rows)), reversed(range(len(rows)))):
        cache.clear()
        store = Store(ours.source, rows, ours.fill_cache(rows))
        cache.clear() if kind == "cleared" else damage(root, kind)
        for at in order:
            assert (store.tokens(at) == wanted[at][1]).all()
            assert_close(store.activations(at), wanted[at][0])


def test_a_long_row_goes_on_where_its_shard_was_lost(root, tiny_model):
    ours, rows = extractor(tiny_model), read_rows(["the red boat " * 400], labels="ignore")
    store = Store(ours.source, rows, ours.fill_cache(rows))
    wanted, pieces = store.activations(0), store.read(0)
    first = next(pieces)
    cache.clear()
    rest = list(pieces)
    assert len(first) + sum(map(len, rest)) == len(wanted)
    assert_close(rest[0], wanted[len(first) :][: len(rest[0])])


def test_the_cache_may_be_cleared_while_it_is_filled(tiny_model, monkeypatch):
    write, calls = Extractor._write, []

    def clearing(*arguments):
        calls.append(None)
        if len(calls) == 3:
            cache.clear()
        return write(*arguments)

    monkeypatch.setattr(Extractor, "_write", clearing)
    shards = extractor(tiny_model).fill_cache(read_rows(ROWS))
    assert len(shards.places) == len(pickle.loads(pickle.dumps(shards)).places) == len(ROWS)


@pytest.mark.parametrize("kind", ["header", "values"])
def test_a_store_is_never_repaired(tiny_store, tiny_probe, tmp_path, kind):
    damage(folder := shutil.copytree(tiny_store, tmp_path / "store"), kind)
    shards = sorted(folder.rglob("*.safetensors"))
    with pytest.raises(ProbelineError, match="is damaged"):
        probeline.score(tiny_probe, folder)
    assert sorted(folder.rglob("*.safetensors")) == shards
