import logging
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import probeline
from probeline.data import Mark, Message, Row, read_rows
from probeline.training.augmentation import store as augmentation
from probeline.training.augmentation.contexts import contexts_for
from probeline.training.augmentation.rows import SHARES, augmented_rows
from probeline.training.evidence import find_evidence
from probeline.training.excerpts import around_evidence
from probeline.training.thresholds import with_thresholds
from tests.formats.test_version_2 import FOLDER as VERSION_2
from tests.tiny import make_model, toy_rows, toy_text

ROWS = [row for row in read_rows(toy_rows()) if row.split == "train"]
PAGE = "\n".join(toy_text(random.Random(line), False) for line in range(8))


def made(rows=ROWS, tokens=40_000, roles=None):
    return augmented_rows(rows, "train", tokens, roles, lambda row: len(row.text) // 4)


@pytest.fixture
def small_data_is_enough(monkeypatch):
    monkeypatch.setattr(augmentation, "FEWEST_TOKENS", 0)


def test_rows_of_every_kind_fit_the_budget_and_do_not_depend_on_order():
    rows = made()
    assert {row.extra["augmentation"] for row in rows} == set(SHARES)
    assert 36_000 < sum(len(row.text) // 4 for row in rows) <= 40_000
    assert made(ROWS[::-1]) == rows


@pytest.mark.parametrize("own", [1_000, 50_000, 300_000, 10**6, 10**9])
def test_the_budget_is_half_the_data_or_150_000_tokens(own):
    assert 0 < augmentation.token_budget(own) <= max(own / 2, 150_000)


@pytest.mark.parametrize("roles", [None, ("user",), ("tool", "user"), ("system", "user")])
def test_a_row_is_positive_if_and_only_if_it_holds_a_positive_outside_a_policy(roles):
    for row in made(roles=roles):
        asked = [each for each in row.messages if each.role != "system" or row.extra["augmentation"] == "system_turn"]
        assert any("zebra" in message.text for message in asked) == row.label
        for mark in row.marks:
            message = row.messages[mark.message]
            assert message.text[mark.start : mark.end] in {each.text for each in ROWS if each.label}
            assert roles is None or message.role in roles


def test_policies_name_the_concept():
    prompts = [
        row.messages[0].content for row in made() if row.extra["augmentation"] == "system_prompt" and not row.label
    ]
    assert sum("zebra" in prompt for prompt in prompts) > len(prompts) / 4


def test_validation_rows_have_contexts_of_their_own():
    for trained, held in zip(contexts_for("train"), contexts_for("validation"), strict=True):
        assert held and not set(trained) & set(held)


def twins(number, inserted="the zebra sings under the moon", instead=""):
    head, tail = f"{number} {PAGE[:90]}\n", f"\n{PAGE[90:]}"
    texts = [head + instead + tail, head + inserted + tail]
    return [Row(f"{number}-{y}", (Message("user", text),), y) for y, text in enumerate(texts)]


def test_evidence_is_where_a_positive_differs_from_its_match():
    rows = [*twins(1), *twins(2, instead="a red boat"), *twins(3, inserted="zebra"), *ROWS]
    found = find_evidence(rows)
    spans = {
        row.id: (row.text[each.mark.start : each.mark.end], each.counterpart)
        for row in rows
        if (each := found.get(row.key))
    }
    assert (spans["1-1"], spans["2-1"]) == (
        ("the zebra sings under the moon", ""),
        ("the zebra sings under the moon", "a red boat"),
    )
    assert not spans.keys() & {row.id for row in ROWS}
    marked = replace(rows[1], marks=(Mark(0, 3, 9), Mark(0, 20, 30)))
    assert find_evidence([rows[0], marked])[marked.key].mark == Mark(0, 3, 30)


def test_excerpts_are_the_tokens_before_the_evidence_and_the_evidence(tiny_model, tmp_path):
    store = probeline.extract(twins(1), tmp_path, model=tiny_model, window=64)
    mark = find_evidence(store.rows)[store.rows[1].key].mark
    excerpts = around_evidence(store, {store.rows[1].key: mark})
    assert [row.label for row in excerpts.rows] == [0, 1, 0]
    positive, before = excerpts.parts[1:]
    assert (before.start, before.end) == (0, positive.start) and store.tokens(1)[positive.start, 3] == mark.start
    for at, part in enumerate(excerpts.parts):
        read = torch.cat([piece for position, piece in excerpts.stream() if position == at])
        assert torch.equal(read, store.activations(part.index)[part.start : part.end])


def test_the_default_probe_is_not_alarmed_by_unfamiliar_text(tmp_path, small_data_is_enough):
    model = str(make_model(tmp_path / "model", max_position_embeddings=4096))
    options = {"model": model, "seeds": 2}
    probe = probeline.train(toy_rows(), recipe_options={"augment": 4}, **options)
    plain = probeline.train(toy_rows(), recipe_options={"augment": 0}, **options)
    assert (probe.record.training["augmented_rows"] > 20, plain.record.training["augmented_rows"]) == (True, 0)
    rng = random.Random(1)
    documents = [f"{text}\n{toy_text(rng, False)}" for text in contexts_for("validation").documents[:20]]
    alarms = [sum(each.flagged for each in probeline.score(tried, documents)) for tried in (probe, plain)]
    assert alarms[0] <= 2 < alarms[1]
    point = probe.record.operating_point
    assert point.positives + point.negatives == 40


def test_a_store_whose_model_is_gone_still_trains(tiny_model, tmp_path, caplog, small_data_is_enough):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    store = probeline.extract(toy_rows(60), tmp_path / "store", model=str(model))
    shutil.rmtree(model)
    with caplog.at_level(logging.WARNING, "probeline"):
        probe = probeline.train(store, seeds=1)
    assert probe.record.training["augmented_rows"] == 0
    assert "without added system prompts" in caplog.text and "is not on this machine" in caplog.text


def test_a_concept_that_is_too_hard_gets_no_augmented_rows(tiny_model, caplog, small_data_is_enough):
    rng = random.Random(0)
    noisy = [row | {"label": rng.randint(0, 1)} for row in toy_rows()]
    with caplog.at_level(logging.WARNING, "probeline"):
        counts = [
            probeline.train(rows, model=tiny_model, seeds=1).record.training["augmented_rows"]
            for rows in (noisy, toy_rows())
        ]
    assert counts[0] == 0 < counts[1] and caplog.text.count("too hard") == 1


def test_a_promise_also_holds_on_augmented_negatives():
    rows = [Row(at, (Message("user", str(at)),), 0, kind="benign", dataset="benign") for at in range(100)]
    record, logits = probeline.Probe.load(VERSION_2 / "rolling.probe").record, np.linspace(-9, -8, 100)
    promised = with_thresholds(record, rows, logits, None, None, 0.05, rows, (rows, np.arange(100.0)))
    assert (np.arange(100) >= promised.threshold).sum() == 5 and promised.operating_point.false_alarms == 0
