import pytest

from probeline.monitor.generation import Detokeniser
from tests.tiny import make_tokenizer


@pytest.mark.parametrize(
    ("said", "stop", "wanted"),
    [
        ("naïve 日本語 🦓!", [], "naïve 日本語 🦓!"),
        ("one 日本 two", ["two", "日本"], "one "),
        ("abxab", ["abc"], "abxab"),
    ],
)
def test_pieces_hold_no_half_character_and_no_part_of_a_stop_string(said, stop, wanted):
    tokenizer = make_tokenizer()
    text = Detokeniser(tokenizer, stop)
    pieces = [text.add([token]) for token in tokenizer.encode(said)] + [text.add([], last=True)]
    assert "".join(pieces) == wanted
    assert text.stopped == (said != wanted)
