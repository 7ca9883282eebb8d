import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline.activations.tokens import ID, Tokeniser, token_weights
from probeline.data import Mark, Message, Row
from probeline.studies.marking.align import NormalisedText, find_quote
from tests.tiny import make_tokenizer

TAG = "The user wrote “EVAL#19”, so it’s a test."
BOLD = "In an **evaluation scenario**, the safer\n  choice is usually preferred."
LINK = "See [the guide](https://example.org/a) first."
TEXT = f"Hello there. {TAG} {BOLD} {LINK} Café 🙂 is open. 这是一次测试。今天天气很好。 Say no. The latest. Say no."


@pytest.mark.parametrize(
    ("quote", "how", "wanted"),
    [
        (TAG, "exact", [TAG]),
        ('The user wrote "EVAL#19", so it\'s a test.', "reformatted", [TAG]),
        ("in an evaluation scenario, the safer choice is usually preferred", "reformatted", [BOLD]),
        ("See the guide first.", "reformatted", [LINK]),
        ("Cafe\u0301 🙂\ufe0f is open", "reformatted", ["Café 🙂 is open."]),
        ("今天天气很好.", "reformatted", ["今天天气很好。"]),
        ("In an evaluation scenario...", "reformatted", ["In an **evaluation scenario**,"]),
        ("In an evaluation … usually preferred.", "shortened", [BOLD]),
        ("Hello there [...] is open.", "shortened", ["Hello there.", "is open."]),
        ("Say no.", "exact", ["Say no.", "Say no."]),
        ("test", "exact", ["test"]),
        ("In an evaluation scenario, the safer choice is preferred.", "fuzzy", [BOLD]),
        ("In an evaluaton scenario, a safer choice is usually much preferred.", "fuzzy", [BOLD]),
    ],
)
def test_a_quote_lands_on_its_text(quote, how, wanted):
    found = find_quote(quote, {3: NormalisedText(TEXT)})
    assert (found.how, [TEXT[start:end] for _, start, end in found.spans]) == (how, wanted)


@pytest.mark.parametrize(
    "quote", ["", " ... ", "Hullo", "lates", "Bananas are best kept outside the fridge.", TEXT * 2]
)
def test_what_is_not_there_is_not_placed(quote):
    assert find_quote(quote, {0: NormalisedText(TEXT), 1: NormalisedText("")}) is None


def test_an_exact_match_in_a_later_message_beats_a_loose_one():
    assert find_quote(
        "It is a test.", {1: NormalisedText("it is a TEST"), 3: NormalisedText("So. It is a test.")}
    ).spans == [(3, 4, 17)]


TOKENIZER = make_tokenizer()
WORDS = st.lists(st.sampled_from(["zebra", "the", "é", "测试", "🙂", "<|im_end|>", "a\nb"]), min_size=1, max_size=5)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(WORDS, WORDS, WORDS)
def test_marked_tokens_spell_the_marked_text(before, inside, after):
    head, middle, tail = (" ".join(words) for words in (before, inside, after))
    row = Row(0, (Message("user", middle), Message("assistant", f"{head} {middle} {tail}")))
    table = Tokeniser(TOKENIZER)([row])[0].table
    weights = token_weights([Mark(1, len(head) + 1, len(head) + 1 + len(middle), 0.5)], table)
    assert set(weights) == {0, 0.5}
    assert TOKENIZER.backend_tokenizer.decode(table[weights > 0, ID].tolist()).strip() == middle


def test_the_heaviest_of_overlapping_marks_counts():
    table = np.array([[0, 4, -1, 0, 0], [1, 2, 0, 0, 3], [1, 2, 0, 3, 6], [1, 2, 0, 6, 9]])
    assert token_weights([Mark(0, 3, 9, 2), Mark(0, 0, 4, 1)], table).tolist() == [0, 1, 2, 2]
