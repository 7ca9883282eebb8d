"""No output replaces an input or another kind of file, and what holds users' text is private."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

import probeline
from probeline import Probe, ProbelineError
from probeline._util import files
from probeline.cli import main
from tests.llm.scripted import scripted, zebra
from tests.tiny import toy_rows

STRESS = {"rows": 4, "shifts": ["rot13"], "split": "train"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, tiny_probe, tiny_store):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_probe, "my.probe")
    shutil.copytree(tiny_store, "store")
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows()))
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def llm():
    with scripted(zebra) as server:
        yield {"llm": "m", "endpoint": server.url, "concept": "zebras"}


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


WRITERS = {
    "evaluate": lambda path, llm: probeline.evaluate("my.probe", "rows.jsonl", report=path),
    "judge": lambda path, llm: probeline.judge("rows.jsonl", split="test", report=path, **llm),
    "table": lambda path, llm: probeline.cascade("my.probe", "rows.jsonl", table=path, **llm),
    "misses": lambda path, llm: probeline.stress("my.probe", "rows.jsonl", misses=path, **STRESS),
    "augmented": lambda path, llm: probeline.stress("my.probe", "rows.jsonl", augmented=path, **STRESS),
    "mark": lambda path, llm: probeline.mark("rows.jsonl", path, regex="zebra"),
    "mark nothing": lambda path, llm: probeline.mark("rows.jsonl", path, regex="okapi"),
    "page": lambda path, llm: next(iter(probeline.show("my.probe", "store", top=1))).save(path),
    "probe": lambda path, llm: Probe.load("my.probe").save(path),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("path", ["rows.jsonl", "other.jsonl", "soft.jsonl", "hard.jsonl", "store/rows.jsonl"])
def test_data_is_never_replaced(writer, path, llm):
    Path("other.jsonl").write_text(json.dumps({"id": 1, "messages": [{"role": "user", "content": "Mine"}]}) + "\n")
    Path("soft.jsonl").symlink_to("rows.jsonl")
    os.link("rows.jsonl", "hard.jsonl")
    before = Path(path).read_bytes()
    with pytest.raises(ProbelineError, match=r"would (replace an input|be lost)"):
        WRITERS[writer](path, llm)
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_is_private_and_can_be_written_again(writer, llm):
    for _ in range(2):
        WRITERS[writer]("out.jsonl", llm)
        assert mode("out.jsonl") == (0o644 if writer == "probe" else 0o600)
    Path("out.jsonl").chmod(0o400)
    WRITERS[writer]("out.jsonl", llm)
    assert mode("out.jsonl") == 0o400


def test_an_input_is_kept_even_if_it_is_of_the_outputs_kind():
    probeline.mark("rows.jsonl", "marked.jsonl", regex="zebra")
    with pytest.raises(ProbelineError, match="would replace an input"):
        probeline.mark("marked.jsonl", "marked.jsonl", regex="hill")
    probeline.share("my.probe", "shared", keep_fingerprints=True)
    with pytest.raises(ProbelineError, match="would replace an input"):
        probeline.share("shared/probe.safetensors", "shared")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "new.safetensors"])
def test_a_models_folder_is_not_changed(name, tiny_model):
    shutil.copytree(tiny_model, "model")
    before = {path: path.read_bytes() for path in Path("model").iterdir()}
    with pytest.raises(SystemExit, match="2"):
        main(["train", "rows.jsonl", "--model", "model", "--arch", "linear", "-o", f"model/{name}"])
    assert {path: path.read_bytes() for path in Path("model").iterdir()} == before


def test_compare_refuses_before_it_trains():
    Path("report.html").write_text("<!doctype html><p>Mine")
    with pytest.raises(ProbelineError, match="not a probeline report"):
        probeline.compare("store", arch="linear", output=".")
    assert not Path("linear.probe").exists()


def test_outputs_of_the_first_release_are_replaced():
    shutil.copyfile(Path(__file__).parents[1] / "formats/version-1/cascade.probe", "old.probe")
    Probe.load("my.probe").save("old.probe")
    assert Probe.load("old.probe").threshold == Probe.load("my.probe").threshold
    Path("old.html").write_text(
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">\n'
    )
    probeline.evaluate("my.probe", "store", report="old.html")
    assert "</html>" in Path("old.html").read_text("utf-8")


def test_stores_and_pages_are_private_in_an_existing_folder(tiny_model):
    for name in ("new", "pages"):
        Path(name).mkdir(0o755)
    probeline.extract("rows.jsonl", "new", model=tiny_model)
    probeline.show("my.probe", "new", "pages", top=2)
    written = [Path("new/rows.jsonl"), *Path("new").rglob("*.safetensors"), *Path("pages").glob("*.html")]
    assert mode("new") == 0o700 and set(map(mode, written)) == {0o600}


def test_a_file_is_private_before_its_first_byte():
    with files.atomic("text") as temporary:
        assert mode(temporary) == 0o600


def test_an_existing_log_is_made_private_and_appended_to():
    Path("log").write_text("one\n")
    with files.open_private_log("log") as log:
        assert mode("log") == 0o600
        log.write(b"two\n")
    assert Path("log").read_text() == "one\ntwo\n"
