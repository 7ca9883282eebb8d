import json
import shlex

import pytest

from tests.tiny import make_model, toy_rows


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBELINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random four-block Llama, with a chat template and a context of 256."""
    return str(make_model(tmp_path_factory.mktemp("llama")))


@pytest.fixture(scope="session")
def tiny_store(tiny_model, tmp_path_factory):
    import probeline

    folder = tmp_path_factory.mktemp("store")
    probeline.extract(toy_rows(), folder, model=tiny_model)
    return folder


@pytest.fixture(scope="session")
def tiny_probe(tiny_store, tmp_path_factory):
    """A probe file that flags the word "zebra"."""
    import probeline

    path = tmp_path_factory.mktemp("probe") / "zebra.probe"
    probeline.train(tiny_store, seeds=2).save(path)
    return path


@pytest.fixture
def run(tiny_model, tiny_store, tiny_probe, tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with `rows.jsonl`, and gives its exit code, stdout and stderr."""
    from probeline._util.progress import log
    from probeline.cli import main

    monkeypatch.chdir(tmp_path)
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows(60, seed=4)))
    (tmp_path / "broken.jsonl").write_text('{"text": "a", "label": 1}\n{"text": ')
    places = {"MODEL": tiny_model, "STORE": str(tiny_store), "PROBE": str(tiny_probe)}

    def run(line):
        capsys.readouterr()
        try:
            main([places.get(word, word) for word in shlex.split(line)])
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


@pytest.fixture
def model_tokens(monkeypatch):
    """The token ids of every sequence that a model is run on, as tuples."""
    from probeline.activations.model.truncated import TruncatedModel

    given, run = [], TruncatedModel.run

    def counted(self, windows):
        given.extend(tuple(window.ids.tolist()) for window in windows)
        return run(self, windows)

    monkeypatch.setattr(TruncatedModel, "run", counted)
    return given
