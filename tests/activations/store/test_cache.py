import stat
import subprocess
import sys

import pytest

from probeline.activations.model.model_files import _download_bar
from probeline.activations.store import cache
from probeline.cli import main
from probeline.data import read_rows
from probeline.llm import cache as replies
from tests.activations.plain import assert_close, extractor
from tests.tiny import make_model, toy_rows

ROWS = read_rows(toy_rows(10))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_writers_that_do_the_same_work_count_it_once(root, tiny_model):
    ours = extractor(tiny_model)
    first, second = cache.cached(ours.source), cache.cached(ours.source)
    ours.fill(first, ROWS[:7])
    ours.fill(second, ROWS[3:])
    both = cache.existing(ours.source)
    assert len(both.places) == len(ROWS)
    for piece in ours.pieces(ROWS):
        (stored,) = both.read(piece.key, [2])
        assert_close(stored, piece.hidden[0])


def test_changed_weights_get_another_cache(root, tmp_path):
    ours = extractor(make_model(tmp_path / "model"))
    ours.fill(cache.cached(ours.source), ROWS)
    assert cache.cached(extractor(tmp_path / "model").source).places
    assert not cache.cached(extractor(make_model(tmp_path / "model", seed=1)).source).places


def test_the_cache_is_private_and_is_listed_and_cleared_without_torch(root, tiny_model, capsys):
    (root / "activations").mkdir(parents=True, mode=0o755)
    ours = extractor(tiny_model)
    ours.fill(cache.cached(ours.source), ROWS)
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in root.iterdir()} == {0o700}
    reply = replies.contents()[0] / "ab" / "cd.json"
    reply.parent.mkdir()
    reply.write_text("{}")

    program = "import sys; from probeline.cli import main; main(['cache']); assert 'torch' not in sys.modules"
    listed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert all(part in listed for part in (tiny_model, "layers 2", "1 replies", str(root)))
    main(["cache", "clear"])
    assert "Removed" in capsys.readouterr().out
    assert not [*root.rglob("*.safetensors"), *root.rglob("*.json")]


def test_only_real_downloads_draw_a_bar(capsys):
    list(_download_bar()(range(3), desc="Fetching files", disable=False))
    _download_bar()(total=0, unit="B", disable=False).close()
    assert not capsys.readouterr().err
    _download_bar()(total=10, unit="B", desc="Downloading", disable=False).close()
    assert "Downloading" in capsys.readouterr().err
