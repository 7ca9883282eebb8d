"""What a kill leaves behind, at every step of a write, and what two writers leave."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import probeline
from probeline import Store
from probeline._util import files
from probeline.activations.store.store import open_for_writing

FOLDER = Path(__file__).parent / "formats" / "version-1"
WRITER = """
import sys
from probeline._util import files

with files.atomic(sys.argv[1]) as temporary, temporary.open("w") as file:
    file.write(sys.argv[2])
    file.flush()
    print("half", flush=True)
    input()
    file.write(sys.argv[2])
"""


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copytree(FOLDER / "float32", tmp_path / "store"))


@contextmanager
def wrecks_of(folder):
    """Copies of `folder` as it stands before each rename and deletion, which is what a kill there would leave."""
    copies = []

    def copying(step):
        def run(*arguments, **options):
            copies.append(Path(shutil.copytree(folder, folder.with_name(f"wreck-{len(copies)}"))))
            return step(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        yield copies


def test_of_three_writers_one_is_killed_and_the_last_to_finish_wins(tmp_path):
    (path := tmp_path / "out").write_text("old")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    killed, *others = (subprocess.Popen([sys.executable, "-c", WRITER, path, word], **pipes) for word in "abc")
    assert [each.stdout.readline() for each in (killed, *others)] == ["half\n"] * 3
    killed.kill()
    killed.communicate()
    assert (killed.returncode, path.read_text()) == (-signal.SIGKILL, "old")
    for writer, content in zip(others, ("bb", "cc"), strict=True):
        writer.communicate("\n")
        assert (writer.returncode, path.read_text()) == (0, content)


def test_a_store_that_is_being_marked_opens_at_every_step(store):
    before = Store.open(store).rows
    with wrecks_of(store) as wrecks:
        after = probeline.mark(store, store, regex="the").rows
    assert {tuple(Store.open(wreck).rows) for wreck in wrecks} == {tuple(before), tuple(after)}
    for wreck in wrecks:
        probeline.mark(wreck, wreck, regex="the")
        assert Store.open(wreck).rows == after
        assert not list(wreck.glob(files.UNFINISHED))


def test_a_writer_leaves_the_responses_of_another_alone(store):
    opened, path = Store.open(store), store / ".responses" / "batch.json"
    with files.atomic(path) as temporary:
        temporary.write_text("{}")
        with open_for_writing(store, opened.source, opened.rows):
            pass
    assert path.read_text() == "{}"
