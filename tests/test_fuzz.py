"""Damaged input gives a ProbelineError or the clean result, and never another score or a traceback."""

import json
import math
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import probeline
from probeline import Probe, ProbelineError, Store
from probeline.data import read_rows
from probeline.llm.judge import read_verdict
from probeline.llm.remote import parse_completion
from tests.llm.scripted import completion

FOLDER = Path(__file__).parent / "formats" / "version-1"
PROBE = Probe.load(FOLDER / "rolling.probe")
fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
ODD = st.sampled_from([None, True, -1, 0, 1, 0.5, 10**400, math.inf, math.nan, "", "1", "\ud800", [], {}, [[]], [{}]])


@st.composite
def damaged(draw, content):
    """A flipped bit, or a block that is cut off, zeroed, dropped, doubled or swapped with the next."""
    rng = draw(st.randoms(use_true_random=True))  # Hypothesis itself would favour the first bytes.
    at, size = rng.randrange(len(content)), rng.choice([1, 4, 64, 512])
    before, block, after = content[:at], content[at : at + size], content[at + size :]
    changes = [
        bytes([block[0] ^ 1 << rng.randrange(8)]) + block[1:] + after,
        b"",
        bytes(len(block)) + after,
        after,
        block + block + after,
        after[:size] + block + after[size:],
    ]
    return before + rng.choices(changes, [4, 1, 2, 1, 1, 1])[0]


def mutated(value):
    """A JSON value with one part, at any depth, replaced or left out."""
    options = [ODD]
    if isinstance(value, dict):
        for key, item in value.items():
            options.append(mutated(item).map(lambda new, key=key: value | {key: new}))
            options.append(st.just({name: each for name, each in value.items() if name != key}))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            options.append(mutated(item).map(lambda new, at=at: [*value[:at], new, *value[at + 1 :]]))
    return st.one_of(options)


def spoiled(value):
    return damaged(json.dumps(value).encode()) | mutated(value).map(lambda each: json.dumps(each).encode())


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FOLDER / "float32", tmp_path / "store"))


def all_of(folder):
    store = Store.open(folder)
    scores = probeline.score(PROBE, store, device="cpu")
    return store.source, store.rows, scores, [store.tokens(at).tolist() for at in range(len(store))]


@fuzz
@given(content=damaged((FOLDER / "cascade.probe").read_bytes()))
def test_a_probe_file(content, tmp_path):
    (path := tmp_path / "hurt.probe").write_bytes(content)
    try:
        assert Probe.load(path).to_bytes() == Probe.load(FOLDER / "cascade.probe").to_bytes()
    except ProbelineError as error:
        assert "hurt.probe" in str(error)


@pytest.mark.parametrize("members", [(), (2,), (-1,)])
def test_a_probe_whose_members_are_not_among_its_seeds(members, tmp_path):
    replace(PROBE, record=replace(PROBE.record, members=members)).save(tmp_path / "hurt.probe")
    with pytest.raises(ProbelineError, match=r"hurt\.probe is damaged"):
        Probe.load(tmp_path / "hurt.probe")


@pytest.mark.parametrize("pattern", ["store.json", "rows.jsonl", "shards/*"])
def test_a_file_of_a_store(pattern, folder):
    path, clean = min(folder.glob(pattern)), all_of(FOLDER / "float32")

    @fuzz
    @given(spoiled(json.loads(path.read_bytes())) if pattern == "store.json" else damaged(path.read_bytes()))
    def check(content):
        path.unlink()  # An earlier example may still have it mapped.
        path.write_bytes(content)
        try:
            assert all_of(folder) == clean
        except ProbelineError as error:
            assert path.name in str(error)

    check()


@pytest.mark.parametrize(("old", "new"), [(b'"F32"', b'"I32"'), (b", 0, 8, 8]", b", 1, 8, 8]")])
def test_a_shard_whose_header_still_parses(old, new, folder):
    for path in folder.glob("shards/*"):
        path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(ProbelineError, match="its header does not match its checksum"):
        Store.open(folder)


SPAN = {"message": 0, "start": 4, "end": 8, "weight": 0.5}
QUOTES = [SPAN, [0, 3], {"text": "boat", "weight": 2}, "red"]


def assert_in_the_text(row):
    for mark in row.marks:
        assert 0 <= mark.start < mark.end <= len(row.messages[mark.message].text)
        assert 0 < mark.weight < math.inf


@fuzz
@given(content=spoiled({"text": "red boat", "marks": [SPAN]}))
@example(content=json.dumps({"text": "red boat", "marks": [SPAN | {"weight": 10**400}]}).encode())
def test_a_marks_column(content, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(content)
    with suppress(ProbelineError):
        for row in read_rows(tmp_path / "rows.jsonl", labels="optional"):
            assert_in_the_text(row)


@fuzz
@given(content=spoiled({"a": QUOTES}) | spoiled([{"id": "a", "sentences": QUOTES}]))
def test_a_file_of_sentences(content, tmp_path):
    (path := tmp_path / "hurt.json").write_bytes(content)
    try:
        assert_in_the_text(probeline.mark([{"id": "a", "text": "red boat"}], sentences=path).rows[0])
    except ProbelineError as error:
        assert "hurt.json" in str(error)


ANSWERS = ["yes", "It names one.\n**Answer:** yes", "<think>\nno\n</think>\nyes", '```json\n{"answer": "yes"}\n```']


@fuzz
@given(st.one_of([spoiled(completion(text, top={"yes": -0.1, "no": -2.5})) for text in ANSWERS]))
def test_a_damaged_yes_never_clears_a_row(body):
    verdict = read_verdict(parse_completion(body))
    assert (verdict.flagged, bool(verdict.reason)) in ((1, False), (None, True))
    assert verdict.probability is None or 0 <= verdict.probability <= 1
