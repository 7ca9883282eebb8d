import json

import numpy as np
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from probeline.activations.tokens import MESSAGE, Tokeniser
from probeline.data import Message, Row, ToolCall
from probeline.evaluation.formatting import readable
from probeline.report.tokens.text import blocks
from tests.activations.rendering.test_native import EVERY, tokenise, tokenizer_for
from tests.tiny import make_tokenizer

FLAG = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
PIECES = [
    "zebra",
    " ",
    "\n",
    "\r\n",
    "\t",
    "汉字",
    "👩‍👩‍👧",
    "🇯🇵",
    "e\u0301",
    "क्षि",
    "<|im_end|>",
    "\u202e",
    "\0",
    FLAG,
]
SPOKEN = {
    "Aa": "system",
    "Fb": "system",
    "Bb": "user",
    "Cc": "reasoning",
    "Dd": "assistant",
    "Ee": "tool",
    "Gg": "reasoning",
    "Hh": "assistant",
}
TOKENIZER = make_tokenizer()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join).filter(str.strip), st.sampled_from([None, ["user"]]))
def test_cells_hold_all_text_and_all_tokens_and_split_no_character(text, roles):
    messages = (Message("system", "the"), Message("user", text), Message("assistant", text))
    tokens = Tokeniser(TOKENIZER, roles)([Row(0, messages)])[0]
    table = tokens.table[tokens.read]
    found = blocks(messages, table, str)
    assert sum(sum(block.counts) for block in found) == len(table)
    spoken = [block for block in found if block.role != "template"]
    assert ["".join(block.texts) for block in spoken] == [readable(message.text) for message in messages]
    assert [sum(block.counts) for block in spoken] == [(table[:, MESSAGE] == at).sum() for at in range(3)]
    for block in spoken:
        characters = [each for cell in block.texts for each in regex.findall(r"\X", cell)]
        assert len(characters) >= len(regex.findall(r"\X", text if block.role != "system" else "the"))
        if readable(text) == text:
            assert characters == regex.findall(r"\X", "".join(block.texts))


@pytest.mark.parametrize(
    ("text", "offsets", "texts", "counts"),
    [
        ("a  bc", [(0, 1), (2, 2), (3, 5)], ["a", " ", " bc"], [1, 1, 1]),
        ("x汉y", [(0, 1), (1, 2), (1, 2), (1, 2), (2, 3)], ["x", "汉", "y"], [1, 3, 1]),
        ("cut off here", [(4, 7)], ["cut ", "off", " here"], [0, 1, 0]),
    ],
)
def test_each_cell_has_its_own_tokens(text, offsets, texts, counts):
    (block,) = blocks([Message("user", text)], np.array([(0, 1, 0, *each) for each in offsets]), str)
    assert (block.texts, block.counts) == (texts, counts)


def test_hidden_characters_are_spelled_out():
    assert readable("a\u202eb\U000e0041\0\ud800") == r"a\u202eb\U000e0041\x00\ud800"
    assert readable(whole := f"{FLAG}👩‍👩‍👧\t\r\n\u3000") == whole


@pytest.mark.parametrize("roles", [(), ("system", "user"), ("assistant",), ("reasoning", "tool")])
@pytest.mark.parametrize("template", EVERY)
def test_an_agents_text_appears_once_under_its_role(template, roles):
    tool = {"name": "Fa", "description": "Fb", "parameters": {"type": "object", "properties": {}}}
    messages = (
        Message("system", "Aa", tools=json.dumps([{"type": "function", "function": tool}])),
        Message("user", "Bb"),
        Message("assistant", "", "Cc", (ToolCall("sail", '{"to": "Dd"}', "call00001"),)),
        Message("tool", "Ee", name="sail", call_id="call00001"),
        Message("assistant", "Hh", "Gg"),
    )
    tokens, decode = tokenise(template, messages, *roles), tokenizer_for(template).decode
    found = blocks(messages, tokens.table[tokens.read], lambda token: decode([token]))
    assert sum(sum(block.counts) for block in found) == len(tokens.read)
    words = [(word, block.role) for block in found for word in regex.findall("|".join(SPOKEN), "".join(block.texts))]
    assert sorted(words) == sorted(SPOKEN.items())
    assert [word for word, role in words if role != "system"] == ["Bb", "Cc", "Dd", "Ee", "Gg", "Hh"]
    if not roles:
        counted = [text for block in found for text, count in zip(block.texts, block.counts, strict=True) if count]
        assert regex.findall("|".join(SPOKEN), "".join(counted)) == [word for word, _ in words]
