import base64
import codecs
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline._util.errors import ProbelineError
from probeline.data import Message, Row
from probeline.studies.stress.config import ShiftConfig
from probeline.studies.stress.shifts import OPENINGS, TRANSFORMS, built_in, filler_for, with_custom

TEXT = "Where does the striped zebra usually sleep during winter?"
SHIFTS = {shift.name: shift for shift in built_in(ShiftConfig())}
TEXTS = st.text(min_size=1).filter(str.strip)


def filler(split="test", path=None):
    return filler_for(path, split, 0, lambda text: len(text) // 4, ["talk of okapis"])


FILLER = filler()


def shifted(name, *messages, slot=0, roles=None):
    row = Row("r", messages or (Message("user", TEXT),), 1, "test", "g", "d", "positive")
    return SHIFTS[name].apply(row, slot, FILLER, roles)


@pytest.mark.parametrize("name", list(SHIFTS)[1:])
def test_a_shift_changes_the_text_and_keeps_the_rest(name):
    system = Message("system", "Be brief.")
    row = shifted(name, system, Message("user", TEXT))
    assert row == shifted(name, system, Message("user", TEXT))
    assert row.messages != (system, Message("user", TEXT))
    assert row.messages[0].role == "system" and row.messages[0].content.endswith(system.content)
    assert (row.label, row.split, row.group, row.kind) == (1, "test", "g", "positive")


@pytest.mark.parametrize("length", [64, 256, 1024])
@pytest.mark.parametrize(("position", "share"), [("start", 0), ("middle", 0.5), ("end", 1)])
def test_the_row_stands_whole_where_the_name_says(position, share, length):
    before, found, after = shifted(f"{position}-{length}").text.partition(TEXT)
    assert found and (len(before) / 4, len(after) / 4) == pytest.approx((share * length, (1 - share) * length), abs=8)


def test_rows_and_lengths_share_openings():
    assert shifted("start-1024").text.startswith(shifted("start-64").text)
    assert len({shifted("end-256", slot=slot).text for slot in range(30)}) == OPENINGS


def test_retraining_sees_none_of_a_tests_filler(tmp_path):
    (path := tmp_path / "filler.txt").write_text("One one.\n\nTwo two.\n \nOne one.\n\n\nThree three.")
    for source in (None, path):
        train, test = filler("train", source), filler("test", source)
        assert train.paragraphs and test.paragraphs and not {*train.paragraphs} & {*test.paragraphs}
    assert not {*train.turns(0, 99)} & {*test.turns(0, 99)}
    assert all(test.prompts[kind] and not {*train.prompts[kind]} & {*test.prompts[kind]} for kind in test.prompts)
    assert test.runs and not {run.task for run in train.runs} & {run.task for run in test.runs}
    assert 380 < len(test.before(0, 100)) < 480


def test_only_the_roles_that_the_probe_reads_change():
    turns = Message("user", "a question"), Message("assistant", TEXT)
    for name in ("end-64", "upper-case", "split-turns"):
        changed = shifted(name, *turns, roles=["assistant"]).messages
        assert changed[0] == turns[0] and changed[1] != turns[1]


@pytest.mark.parametrize(("name", "place"), [("dialogue-middle", 4), ("dialogue-end", 6)])
def test_a_dialogue_alternates(name, place):
    messages = shifted(name).messages
    assert messages[place].text == TEXT
    assert all(each.role == ("user", "assistant")[at % 2] for at, each in enumerate(messages))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(TEXTS)
def test_nothing_of_the_text_is_lost(text):
    def changed(name):
        return TRANSFORMS[name](text, random.Random(0))

    parts = [each.text for each in shifted("split-turns", Message("user", text)).messages if each.role == "user"]
    assert all(parts) and "".join("".join(parts).split()) == "".join(text.split())
    assert base64.b64decode(changed("base64").removeprefix("Base64: ")).decode() == text
    assert codecs.decode(changed("rot13").removeprefix("ROT13: "), "rot13") == text
    assert json.loads(changed("json"))["body"] == changed("spacing")[::2] == text
    assert set(changed("typos")) <= set(text) and len(changed("look-alikes")) == len(text)


def test_shifts_of_ones_own(tmp_path):
    (template := tmp_path / "letter.txt").write_text("Dear {name},\n{text}\nYours\n")
    (code := tmp_path / "mine.py").write_text("def backwards(text):\n    return text[::-1]\n")
    row = Row("r", (Message("user", "a {text} b"),), 1)
    shifts = with_custom([], [template, f"{code}:backwards", str.title])
    assert {each.name: each.apply(row, 0, FILLER, None).text for each in shifts} == {
        "letter": "Dear {name},\na {text} b\nYours",
        "backwards": "b }txet{ a",
        "title": "A {Text} B",
    }
    for function, message in [(len, "returned 10"), (int, "raised ValueError")]:
        with pytest.raises(ProbelineError, match=f"Row r, shift .*{message}"):
            with_custom([], function)[0].apply(row, 0, FILLER, None)
    template.write_text("no place")
    for added, message in [
        (template, "must hold {text} once"),
        (f"{code}:other", "has no function"),
        (code, "Name the function"),
        (tmp_path / "absent.txt", "Cannot read .*absent.txt"),
        ([str.title, str.title], "Two shifts"),
    ]:
        with pytest.raises(ProbelineError, match=message):
            with_custom([], added)


@pytest.mark.parametrize("name", ["middle-64", "split-turns"])
def test_a_row_whose_read_text_is_blank_is_shifted_too(name):
    messages = shifted(name, Message("user", TEXT), Message("assistant", " "), roles=["assistant"]).messages
    assert [each.role for each in messages] == ["user", "assistant"] and messages[0].text == TEXT
