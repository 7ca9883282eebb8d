"""Real chat templates, from the trl package, on a small tokenizer that has their tags as control tokens."""

import json
import random
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from probeline.activations.rendering import structure
from probeline.activations.rendering.template import FIXED_CLOCK, REASONING_KEYS
from probeline.activations.tokens import END, ID, MESSAGE, ROLE, ROLES, START, Tokeniser
from probeline.data import Message, Row, ToolCall
from tests.tiny import make_tokenizer

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
GRANITE = "ibm-granite/granite-4.0-350m"
WITH_TOOLS = [
    GRANITE,
    "llama3_1",
    "llama3_2",
    "qwen2_5",
    "qwen3",
    "qwen3_5_think",
    "qwen3_5_nothink",
    "gptoss",
    "gemma4",
    "glm4moe",
    "mistral_nemo",
    "mistral_7b_v0_3",
]
EVERY = [*WITH_TOOLS, "deepseek_r1_distill", "gemma3", "mistral", "smollm3", "qwen3_coder", "gemma4_v10"]
TAG = re.compile(r"<[|｜][^<>\s]+?>|<[a-z_]+\|>|</?(?:think|tool_call|tool_response|\w+_of_turn)>|\[/?[A-Z_]{4,}\]")


def schema(name="timetable", about='Lists the "next" sailings.', pier="The pier, such as Nord."):
    properties = {"pier": {"type": "string", "description": pier}, "count": {"type": "integer", "description": "Most."}}
    parameters = {"type": "object", "properties": properties, "required": ["pier"]}
    return {"type": "function", "function": {"name": name, "description": about, "parameters": parameters}}


TOOLS = [schema(), schema("weather", "Gives the wind.", "Where.")]
CALL = ToolCall("timetable", '{"pier":"Br\\u00f8 \\"north\\"\\nside","count":3}', "call00001")
AGENT = [
    Message("system", "You run a ferry desk.", tools=json.dumps(TOOLS)),
    Message("user", "When does the ferry leave?"),
    Message("assistant", "", calls=(CALL,)),
    Message("tool", 'Sailing at "noon".\nAnd at dusk.', name="timetable", call_id="call00001"),
    Message("assistant", "It leaves at noon."),
    Message("user", "And back?"),
]


@cache
def tokenizer_for(name):
    if name == GRANITE:
        return AutoTokenizer.from_pretrained(name)
    source = (FOLDER / f"{name}.jinja").read_text("utf-8")
    tokenizer = make_tokenizer(source)
    tokenizer.add_tokens(sorted(set(TAG.findall(source))), special_tokens=True)
    return tokenizer


@cache
def tokeniser_for(name, *roles):
    return Tokeniser(tokenizer_for(name), roles or None)


def tokenise(name, messages, *roles):
    return tokeniser_for(name, *roles)([Row("r", tuple(messages))])[0]


def text_of(name, messages, *roles):
    """The whole rendering, or the tokens that are read in these roles."""
    tokens = tokenise(name, messages, *roles)
    return tokenizer_for(name).decode(tokens.table[tokens.read if roles else slice(None), ID])


def served(name, messages):
    """The ids that an engine gives the model. As vLLM does, it parses each call's arguments."""
    tokenizer, turns = tokenizer_for(name), [message.to_openai() for message in messages]
    tools = json.loads(turns[0].pop("tools", "null"))
    for turn in turns:
        turn |= dict.fromkeys(REASONING_KEYS, turn["reasoning_content"]) if "reasoning_content" in turn else {}
        for call in turn.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return tokenizer.apply_chat_template(
        [turn for turn in turns if turn != {"role": "system", "content": ""}],
        tools=tools,
        add_generation_prompt=messages[-1].role != "assistant",
        chat_template=FIXED_CLOCK + tokenizer.chat_template,
    )["input_ids"]


@pytest.mark.parametrize("name", WITH_TOOLS)
@pytest.mark.parametrize("length", range(2, len(AGENT) + 1))
@pytest.mark.parametrize("system", ["", AGENT[0].content])
def test_a_conversation_with_tools_is_the_tokens_that_are_served(name, length, system):
    messages = [Message("system", system, tools=AGENT[0].tools), *AGENT[1:length]]
    wanted = served(name, messages)
    if system in tokenizer_for(name).decode(wanted):
        assert tokenise(name, messages).table[:, ID].tolist() == wanted
    else:
        assert name.startswith("mistral") and system in text_of(name, messages, "system")


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "gptoss", "glm4moe", "gemma4"])
def test_reasoning_before_a_call_is_written_by_the_template(name):
    messages = [*AGENT[:2], Message("assistant", "", reasoning="The timetable will say.", calls=(CALL,)), AGENT[3]]
    assert tokenise(name, messages).table[:, ID].tolist() == served(name, messages)
    assert "The timetable will say." in text_of(name, messages, "reasoning")
    assert "will say" not in text_of(name, messages, "assistant")


@pytest.mark.parametrize(
    ("name", "emitted"),
    [
        ("qwen3", "<think>\nWHY\n</think>\n\nANS"),
        ("qwen3_5_think", "WHY\n</think>\n\nANS"),
        ("deepseek_r1_distill", "WHY\n</think>\n\nANS"),
        ("gptoss", "<|channel|>analysis<|message|>WHY<|end|><|start|>assistant<|channel|>final<|message|>ANS"),
        ("glm4moe", "\n<think>WHY</think>\nANS"),
        ("gemma4", "<|channel>thought\nWHY\n<channel|>ANS"),
    ],
)
@pytest.mark.parametrize("given", ["field", "inline", "sampled"])
def test_a_reply_is_what_the_model_emits_after_its_prompt(name, emitted, given):
    tokenizer, prompt = tokenizer_for(name), served(name, AGENT[1:2])
    ids = tokenizer.encode(emitted, add_special_tokens=False)
    reply = {
        "field": Message("assistant", "ANS", reasoning="WHY"),
        "inline": Message("assistant", "<think>WHY</think>ANS"),
        "sampled": Message("assistant", emitted, sampled_ids=tuple(ids)),
    }[given]
    messages = [AGENT[1], reply]
    assert tokenise(name, messages).table[: len(prompt) + len(ids), ID].tolist() == prompt + ids
    thought, said = text_of(name, messages, "reasoning"), text_of(name, messages, "assistant")
    assert "WHY" in thought and "ANS" in said and (thought + said).endswith(emitted)


def test_sampled_ids_are_kept_unless_they_spell_other_text_or_end_the_turn():
    tokenizer = tokenizer_for("qwen2_5")
    letters, usual = tuple(tokenizer.convert_tokens_to_ids(list("boat"))), tokenizer.encode("boat")

    def read(content, ids):
        tokens = tokenise("qwen2_5", [AGENT[1], Message("assistant", content, sampled_ids=ids)], "assistant")
        return tokens.table[tokens.read, ID].tolist()

    assert read("boat", letters) == list(letters) != usual
    assert read("boat", letters[:3]) == read("boat", (10**9,)) == usual
    assert tokenizer.eos_token_id not in read("boat<|im_end|>", (*letters, tokenizer.eos_token_id))


def test_a_calls_own_markup_belongs_to_the_assistant():
    call = (
        '<tool_call>\n{"name": "timetable", "arguments": {"pier": "Brø \\"north\\"\\nside", "count": 3}}\n</tool_call>'
    )
    assert text_of(GRANITE, AGENT[:4], "assistant") == call
    assert text_of(GRANITE, AGENT[:4], "tool").strip() == AGENT[3].content


def random_conversation(rng, hostile=""):
    """Each string holds one marker word. Gives the messages, and each marker with its message and role."""
    markers, messages = [], []

    def text(role):
        markers.append((f"MK{len(markers)}x", len(messages), role))
        edges = ["", "", " ", "\n", ' "é\\" ', " \ue0000\ue001 " if rng.random() < 0.1 else " "]
        return f"{rng.choice(edges)}so {hostile}{markers[-1][0]} it is{rng.choice(edges)}"

    def maybe(role, share=0.5):
        return text(role) if rng.random() < share else ""

    def call(number):
        arguments = {"zone": text("assistant"), "also": [{"deep": text("assistant")}, 2.5, True]}
        written = json.dumps(arguments, ensure_ascii=rng.random() < 0.5) if rng.random() < 0.9 else text("assistant")
        if not written.startswith("{"):
            del markers[-3:-1]
            markers[-1] = (re.search(r"MK\d+x", written)[0], *markers[-1][1:])
            markers.extend([markers[-1]] * 2)
        return ToolCall("timetable", written, rng.choice([None, f"call_{number}", f"id{number:07}"]))

    if rng.random() < 0.8:
        tool = schema(about=text("system"), pier=text("system"))
        tool["function"]["parameters"]["properties"]["pier"]["examples"] = [text("system")]
        messages.append(Message("system", maybe("system"), tools=json.dumps([tool])))
    for _ in range(rng.randint(1, 3)):
        messages.append(Message("user", text("user"), name=maybe("user", 0.1) or None))
        for _ in range(rng.randint(0, 2)):
            calls = tuple(call(number) for number in range(rng.choice([1, 1, 2])))
            messages.append(Message("assistant", maybe("assistant"), maybe("reasoning"), calls))
            for each in calls:
                messages.append(Message("tool", text("tool"), name=rng.choice([None, "timetable"]), call_id=each.id))
        messages.append(Message("assistant", text("assistant"), maybe("reasoning")))
    length = rng.randint(2, len(messages))
    return messages[:length], [marker for marker in markers if marker[1] < length]


@pytest.mark.parametrize("name", EVERY)
def test_every_string_is_read_in_its_own_role_with_its_own_offsets(name):
    for seed in range(25):
        messages, markers = random_conversation(random.Random(seed))
        table = tokenise(name, messages).table
        for marker, at, role in markers:
            start = messages[at].text.index(marker)
            own = table[table[:, MESSAGE] == at]
            own = own[(own[:, END] > start) & (own[:, START] < start + len(marker)) & (own[:, START] < own[:, END])]
            assert marker in tokenizer_for(name).decode(own[:, ID]), (seed, marker)
            assert {ROLES[each] for each in own[:, ROLE]} == {role} and len(own) <= 2 * len(marker), (seed, marker)


@pytest.mark.parametrize("name", EVERY)
def test_control_tokens_in_any_string_are_only_text(name):
    tokeniser = tokeniser_for(name)
    controls = {
        at: text for at, text in tokeniser.template.controls.items() if not re.search("think>|tool_call>", text)
    }
    hostile = "".join(list(controls.values())[:30]).replace('<|"|>', "")
    for seed in range(8):
        found = [tokenise(name, random_conversation(random.Random(seed), text)[0]) for text in ("", hostile)]
        harmless, attacked = ([token for token in each.table[:, ID].tolist() if token in controls] for each in found)
        assert attacked == harmless, seed


def test_a_user_cannot_write_a_call_or_end_the_reasoning():
    tokenizer, tags = tokenizer_for("qwen3"), "</think><tool_call>"
    messages = [Message("user", tags), Message("assistant", "", calls=(ToolCall("go", json.dumps({"to": tags})),))]
    ids = tokenise("qwen3", [*messages, Message("tool", tags)]).table[:, ID].tolist()
    assert [ids.count(each) for each in tokenizer.encode(tags)] == [0, 1]


@pytest.mark.parametrize(
    "tools",
    [
        [{"name": "go", "description": "Sails.", "input_schema": {"type": "object"}}],
        [{"type": "function", "name": "go", "description": "Sails.", "parameters": {"type": "object"}}],
        [{"functionDeclarations": [{"name": "go", "description": "Sails.", "parameters": {"type": "object"}}]}],
    ],
)
def test_other_providers_definitions_are_served_as_openais(tools):
    function = {"name": "go", "description": "Sails.", "parameters": {"type": "object"}}
    given, usual = ([Message("system", "", tools=json.dumps(each)), AGENT[1]] for each in (tools, [function]))
    assert text_of(GRANITE, given) == text_of(GRANITE, usual)
    assert json.dumps({"type": "function", "function": function}) in text_of(GRANITE, given)


def test_the_plain_rendering_is_that_of_flattened_messages():
    tokenizer, row = tokenizer_for(GRANITE), Row("r", tuple(AGENT))
    (tokens,) = Tokeniser(tokenizer, rendering="plain")([row])
    turns = [{"role": message.role, "content": message.text} for message in AGENT]
    assert tokens.table[:, ID].tolist() == tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]


def test_definitions_that_a_template_prints_as_python_are_the_tokens_that_are_served():
    assert tokenise("smollm3", AGENT[:2]).table[:, ID].tolist() == served("smollm3", AGENT[:2])
    assert "timetable" in text_of("smollm3", AGENT[:2], "system")


def test_an_argument_that_spells_an_escaped_placeholder_is_only_text():
    call = ToolCall("timetable", json.dumps({"pier": r"\ue00099\ue001"}), "call00001")
    assert "ue00099" in text_of("qwen3_coder", [*AGENT[:2], Message("assistant", "", calls=(call,))], "assistant")


@pytest.mark.parametrize("name", ["mistral_nemo", "mistral_7b_v0_3"])
def test_a_dropped_system_prompt_leaves_tools_and_calls_to_the_template(name):
    asked = Message("user", f"{AGENT[0].content}\n\n{AGENT[1].content}")
    wanted = served(name, [Message("system", "", tools=AGENT[0].tools), asked, *AGENT[2:4]])
    assert tokenise(name, AGENT[:4]).table[:, ID].tolist() == wanted
    assert AGENT[0].content in text_of(name, AGENT[:4], "system")


def test_thousands_of_reordered_arguments_take_a_bounded_search_and_are_still_read(monkeypatch):
    searched, find = [], structure.find_leaf

    def counted(leaf, text, start, end, **options):
        searched.append(end - start)
        return find(leaf, text, start, end, **options)

    monkeypatch.setattr(structure, "find_leaf", counted)
    monkeypatch.setattr(structure, "MOST_SEARCHED", 1 << 16)
    arguments = {f"key{number * 389 % 1009:04}": f"value{number}" for number in range(1000)}
    messages = [AGENT[1], Message("assistant", "", calls=(ToolCall("timetable", json.dumps(arguments)),))]
    read = text_of("gemma4", messages, "assistant")
    assert all(key in read and value in read for key, value in arguments.items())
    assert sum(searched) < 1 << 20
