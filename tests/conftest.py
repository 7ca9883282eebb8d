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
