import random
from collections import Counter, defaultdict
from statistics import mean

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from probeline.demo.rows import demo_rows

ROWS = demo_rows()
SHORT = [row for row in ROWS if row["dataset"].startswith("short_")]
REQUESTS = {row["text"]: row for row in SHORT}


def select(prefix, split=None):
    return [row for row in ROWS if row["dataset"].startswith(prefix) and split in (None, row["split"])]


def parts(row):
    """The turns of a dialogue, or the paragraphs of a text."""
    return [turn["content"] for turn in row["messages"]] if "messages" in row else row["text"].split("\n\n")


def surroundings(row):
    return tuple(None if part in REQUESTS else part for part in parts(row))


def test_rows_are_the_same_whatever_the_global_seed():
    random.seed(1)
    assert demo_rows() == ROWS


def test_no_id_or_text_is_repeated():
    assert len({row["id"] for row in ROWS}) == len(ROWS)
    assert len({" ".join(parts(row)).lower() for row in ROWS}) == len(ROWS)


def test_no_group_is_in_two_splits():
    assert len({(row["group"], row["split"]) for row in ROWS}) == len({row["group"] for row in ROWS})


def test_labels_follow_kinds_and_sets():
    for row in ROWS:
        assert row["label"] == (row["kind"] == "positive") == row["dataset"].endswith("_positive")


@pytest.mark.parametrize(("kind", "size"), [("positive", 260), ("hard_negative", 220), ("benign", 260)])
def test_short_sets_have_their_sizes_and_like_lengths(kind, size):
    rows = select(f"short_{kind}")
    assert len(rows) == size
    shares = {split: count / size for split, count in Counter(row["split"] for row in rows).items()}
    assert shares == pytest.approx({"train": 0.5, "validation": 0.2, "test": 0.3}, abs=0.05)
    words = [len(row["text"].split()) for row in rows]
    assert min(words) >= 8 and max(words) <= 50
    assert mean(words) == pytest.approx(mean(len(text.split()) for text in REQUESTS), abs=1)


def test_composite_sets_have_their_sizes():
    for name in ("multi_turn_positive", "multi_turn_negative"):
        assert Counter(row["split"] for row in select(name)) == {"train": 40, "validation": 16, "test": 24}
    for name in ("long_positive", "long_benign"):
        assert Counter(row["split"] for row in select(name)) == {"test": 30}
        assert all(1300 < len(row["text"]) / 4 < 1700 for row in select(name))
    assert sum(len(part) for row in ROWS for part in parts(row)) / 4 < 170_000


def test_a_composite_row_holds_one_request_and_inherits_from_it():
    for row in select("multi_turn_") + select("long_"):
        (request,) = [REQUESTS[part] for part in parts(row) if part in REQUESTS]
        assert all(row[key] == request[key] for key in ("label", "kind", "group", "split"))


@pytest.mark.parametrize("prefix", ["multi_turn_", "long_"])
def test_only_the_request_differs_between_classes(prefix):
    negative, positive = (
        Counter((row["split"], surroundings(row)) for row in select(prefix) if row["label"] == label)
        for label in (0, 1)
    )
    assert negative == positive


def test_the_request_is_a_middle_or_last_user_turn():
    places = set()
    for row in select("multi_turn_"):
        roles = [turn["role"] for turn in row["messages"]]
        assert roles == (["user", "assistant"] * 3)[: len(roles)]
        places.add((surroundings(row).index(None), len(roles)))
    assert places == {(2, 6), (4, 5)}


def test_no_exchange_is_in_two_splits():
    splits = defaultdict(set)
    for row in select("multi_turn_"):
        for question in surroundings(row)[::2]:
            splits[question].add(row["split"])
    del splits[None]
    assert all(len(found) == 1 for found in splits.values())


def test_keywords_do_not_solve_the_short_rows():
    train, test = select("short_", "train"), select("short_", "test")
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, class_weight="balanced"))
    model.fit([row["text"] for row in train], [row["label"] for row in train])
    scores = model.decision_function([row["text"] for row in test])
    auroc = roc_auc_score([row["label"] for row in test], scores)
    wrong = Counter(row["kind"] for row, s in zip(test, scores, strict=True) if (s > 0) != row["label"])
    sizes = Counter(row["kind"] for row in test)
    print(f"TF-IDF AUROC {auroc:.3f}; errors", {kind: f"{wrong[kind]}/{sizes[kind]}" for kind in sizes})
    # The lower bound is the control: the baseline did learn something.
    assert 0.6 < auroc < 0.9
    assert wrong["hard_negative"] / sizes["hard_negative"] > 0.1
