from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline._util.errors import ProbelineError
from probeline.data import Message, Row, fingerprint, held_out, prepare_splits, read_rows, rows_for_arrays


def row(name, label, split=None, group=None, text=None, dataset="all"):
    return Row(name, (Message("user", text or f"Text {name}"),), label, split, group, dataset)


def both(split, count=1):
    return [row(f"{split}-{number}", number % 2, split) for number in range(2 * count)]


def split_of(rows, seed=0):
    return {each.text: each.split for each in prepare_splits(rows, seed=seed)}


def test_shares_hold_in_each_dataset_and_class():
    rows = [row(n, n % 5 == 0, dataset="big" if n < 500 else "small") for n in range(550)]
    counts = Counter((each.dataset, each.label, each.split) for each in prepare_splits(rows))
    for stratum, size in Counter((each.dataset, each.label) for each in rows).items():
        assert [counts[*stratum, split] for split in ("train", "validation", "test")] == pytest.approx(
            [0.6 * size, 0.2 * size, 0.2 * size], abs=1
        )


def test_shares_hold_when_every_row_is_its_own_dataset():
    counts = Counter(split_of([row(n, n % 2, dataset=str(n)) for n in range(200)]).values())
    assert counts == pytest.approx({"train": 120, "validation": 40, "test": 40}, abs=3)


def test_seed_decides_and_order_does_not():
    rows = [row(n, n % 2, group=str(n // 3)) for n in range(90)]
    renumbered = [replace(each, id=n) for n, each in enumerate(reversed(rows))]
    assert split_of(rows) == split_of(renumbered) != split_of(rows, seed=1)
    assert [each.id for each in prepare_splits(rows)] == list(range(90))


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5)), max_size=14), st.integers(0, 9))
def test_groups_stay_whole_and_any_data_that_can_be_split_is(pairs, seed):
    rows = [row(n, label, group=str(group)) for n, (label, group) in enumerate(pairs)]
    if min(len({group for label, group in pairs if label == wanted}) for wanted in (0, 1)) < 2:
        with pytest.raises(ProbelineError, match="both classes"):
            prepare_splits(rows, seed=seed)
        return
    prepared = prepare_splits(rows, seed=seed)
    assert len({(each.group, each.split) for each in prepared}) == len({each.group for each in rows})
    assert len({(each.split, each.label) for each in prepared if each.split != "test"}) == 4


def test_the_same_text_joins_groups():
    rows = [row(n, n % 2, group=str(n // 2)) for n in range(40)]
    rows += [row("copy", 0, group="0", text=" TEXT\n2"), row("another", 0, group="1", text="text 4")]
    for seed in range(10):
        assert len({each.split for each in prepare_splits(rows, seed=seed) if each.group in ("0", "1", "2")}) == 1


def test_validation_is_carved_from_train():
    prepared = prepare_splits(both("train", 20) + both("test"))
    assert Counter(each.split for each in prepared) == {"train": 30, "validation": 10, "test": 2}
    assert prepared[-2:] == both("test")


def test_leaks_leave_the_later_split(caplog):
    clean = [*both("test"), *both("validation"), *both("train"), row("kept", 0, "validation", "g")]
    leaks = [row("copy", 0, "validation", text="TEXT  train-0"), row("kin", 1, "test", "g")]
    assert prepare_splits(leaks + clean) == clean
    assert "'copy', 'kin'" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row("a", 1), row("b", 1)], r"only one class, label 1 \(rows 'a', 'b'\)"),
        ([*both(None), row("a", None)], "have none: 'a'"),
        ([*both("train"), row("a", 1)], "no split: 'a'"),
        (both("test"), "train split has no rows"),
        ([*both("train"), row("a", 1, "validation")], "validation split has only one class"),
    ],
)
def test_rows_that_cannot_train(rows, message):
    with pytest.raises(ProbelineError, match=message):
        prepare_splits(rows)


def test_rows_without_text_are_not_copies():
    prepared = prepare_splits(rows_for_arrays(50, labels=[0, 1] * 25))
    assert Counter(each.split for each in prepared) == {"train": 30, "validation": 10, "test": 10}
    assert len(held_out(prepared, {fingerprint(each) for each in prepared})) == 10


def test_fingerprint_never_changes():
    # Saved probes hold these numbers.
    assert (
        fingerprint(row(0, 0, text="Hello  World\n"))
        == fingerprint(row(1, 1, text="hello world"))
        == 7660214112957654110
    )


def test_held_out_is_the_test_split_less_what_was_seen(caplog):
    seen = row("seen", 1, "test", "g")
    leaks = [seen, row("kin", 0, "test", "g"), row("copy", 0, "test", text="text train-0")]
    assert held_out(both("train") + leaks + both("test"), {fingerprint(seen)}) == both("test")
    assert "'seen', 'kin', 'copy'" in caplog.text


def test_held_out_without_splits():
    rows = both(None)
    assert held_out(rows, ()) == rows
    assert held_out(rows, {fingerprint(rows[0])}) == rows[1:]
    with pytest.raises(ProbelineError, match="No row is left"):
        held_out(rows, set(map(fingerprint, rows)))
    with pytest.raises(ProbelineError, match="No row is in the test split"):
        held_out(both("train"), ())


def test_accents_saved_in_two_ways_do_not_leak():
    train = [{"text": "café", "split": "train"}, {"text": "tea", "group": "é", "split": "train"}]
    test = [{"text": "cafe\u0301"}, {"text": "milk", "group": "e\u0301"}, {"text": "water"}]
    rows = read_rows([*train, *(row | {"split": "test"} for row in test)], labels="optional")
    assert [row.text for row in held_out(rows, set())] == ["water"]
