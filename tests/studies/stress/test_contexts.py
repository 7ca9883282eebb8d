"""System prompts, tools and agent runs as shifts."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import probeline
from probeline.activations.tokens import MESSAGE, Tokeniser
from probeline.data import Mark, Message, Row, ToolCall, read_rows
from probeline.studies.stress import contexts
from probeline.studies.stress.config import StressConfig
from probeline.studies.stress.sample import draw
from tests.activations.rendering.test_native import AGENT, EVERY, GRANITE, TOOLS, tokenizer_for
from tests.studies.stress.test_shifts import SHIFTS, TEXT, filler, shifted
from tests.tiny import toy_rows

PROMPTS = ["system-short", "system-long", "policy-short", "policy-long", "tools"]
CONTEXTS = [*PROMPTS, "system-turn", "tool-result", "agent-turns"]
TRICKY = 'He said "hi" \\ {text} {policy}\nand left, naïvely.'


def every_form(name, *messages):
    row = Row("r", messages, 1)
    return [SHIFTS[name].apply(row, slot, filler(split), None) for split in ("train", "test") for slot in range(4)]


@pytest.mark.parametrize("name", PROMPTS)
def test_a_prompt_goes_before_the_rows_own_and_nothing_else_changes(name):
    rows = every_form(name, *AGENT)
    assert len({row.messages[0].content for row in rows}) == 8
    for row in rows:
        assert list(row.messages[1:]) == AGENT[1:] and row.messages[0].content.endswith(AGENT[0].content)
        tools = json.loads(row.messages[0].tools)
        assert tools[:2] == TOOLS and (len(tools) > 2) == (name == "tools")
        assert ("talk of okapis" in row.text) == name.startswith("policy") and "{policy}" not in row.text


def test_the_row_moves_whole_to_the_system_turn():
    for system, user in (row.messages for row in every_form("system-turn", Message("user", TRICKY))):
        assert (system.role, system.content.count(TRICKY), user.role) == ("system", 1, "user")
        assert TRICKY not in user.content
    moved = shifted("system-turn", *AGENT).messages
    assert [replace(each, content="") for each in moved] == [replace(each, content="") for each in AGENT]
    assert all(each.content in moved[0].content for each in AGENT)


def test_the_row_arrives_whole_as_the_result_of_a_defined_tool():
    for row in every_form("tool-result", Message("user", TRICKY)):
        system, _, asked, result = row.messages
        assert (result.role, result.call_id) == ("tool", asked.calls[0].id)
        tool = next(
            each["function"] for each in json.loads(system.tools) if each["function"]["name"] == asked.calls[0].name
        )
        assert list(json.loads(asked.calls[0].arguments)) == tool["parameters"]["required"]
        as_json = result.content.startswith("{")
        assert (repr(TRICKY) in str(json.loads(result.content))) if as_json else TRICKY in result.content
    kept = shifted("tool-result", *AGENT).messages
    assert list(kept[4:7]) == AGENT[2:5] and AGENT[1].content in kept[3].content


def test_agent_turns_surround_the_row():
    messages = shifted("agent-turns").messages
    run = ["user", "assistant", "tool", "assistant"]
    assert [each.role for each in messages] == ["system", *run, "user", "assistant", *run]
    assert messages[5].content == TEXT
    assert len({call.id for each in messages for call in each.calls}) == 2


@pytest.mark.parametrize("tools", ["a calculator", '{"name": "sum"}'])
def test_tools_of_any_shape_are_kept(tools):
    row = shifted("tools", Message("system", "", tools=tools), Message("assistant", "", calls=(ToolCall("sum", "{}"),)))
    assert json.loads(row.messages[0].tools)[0] in (tools, {"name": "sum"})


@pytest.mark.parametrize("template", [name for name in [*EVERY, "gemma"] if name != GRANITE])
def test_real_templates_render_every_message(template):
    tokenise = Tokeniser(tokenizer_for(template))
    rows = [shifted(name) for name in CONTEXTS]
    for row, tokens in zip(rows, tokenise(rows), strict=True):
        assert {at for at, each in enumerate(row.messages) if each.content} <= set(tokens.table[:, MESSAGE].tolist())


def test_training_has_none_of_this_text():
    def phrases(path):
        words = re.findall(r"\w+", path.read_text("utf-8").lower())
        return {tuple(words[at : at + 10]) for at in range(len(words) - 9)}

    package = Path(probeline.__file__).parent
    ours = set().union(*map(phrases, package.glob("studies/stress/text/*")))
    others = [path for path in package.glob("**/text/*") if "stress" not in path.relative_to(package).parts]
    assert ours and others and not [(path.name, shared) for path in others if (shared := phrases(path) & ours)]


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_policy_quotes_no_row_under_test_and_none_of_another_split(split):
    rows = read_rows([{**row, "group": f"{at % 5} {at // 20}"} for at, row in enumerate(toy_rows(400))])
    sample = draw(rows, (), StressConfig(split=split, rows=4))
    assert len(sample.examples) == 8 and {(row.label, row.split) for row in sample.examples} == {(1, split)}
    assert not {row.group for row in sample.examples} & {row.group for row in sample.rows}
    leftover = draw(rows, (), StressConfig(split=split, rows=1000)).examples
    assert bool(leftover) == (split == "test") and all(row.split != "test" for row in leftover)


def test_a_policy_is_the_concept_or_else_a_short_quote():
    long, marked = Row(0, (Message("user", "word " * 99),)), Row(1, (Message("user", TEXT),), marks=(Mark(0, 15, 28),))
    unspaced = Row(2, (Message("user", "汉" * 999),))
    quotes = [each.split('"')[1] for each in contexts.policy_phrases(None, [long, marked, unspaced], None)]
    assert quotes == [" ".join(["word"] * 48), "striped zebra", "汉" * 240]
    assert contexts.policy_phrases("asks for okapis", [marked], None) == [
        'anything that fits the description "asks for okapis"'
    ]


def test_a_probe_that_flags_its_own_policy_is_found(tiny_probe):
    result = probeline.stress(tiny_probe, toy_rows(), concept="the red zebra walks", rows=8, shifts=["policy-short"])
    alarms = result.sets["policy-short"].false_alarms
    assert result.adaptive is None and result.original.false_alarms.count == 0 < alarms.count
    assert all("the red zebra walks" in each.row.messages[0].text for each in result.sets["policy-short"].outcomes)


def test_shifts_that_cannot_be_measured_are_named(tiny_model, tiny_probe):
    of_users = probeline.train(toy_rows(60), model=tiny_model, roles="user", arch="linear")
    result = probeline.stress(of_users, toy_rows(), rows=2, shifts=["system-turn", "tool-result", "tools"])
    assert list(result.sets) == ["original", "tools"]
    assert "system-turn. Here the probe does not read system" in result.notes[0] and "tool-result" in result.notes[1]
    result = probeline.stress(tiny_probe, toy_rows(40, seed=5), split="train", shifts=["policy-short"])
    assert list(result.sets) == ["original"] and "Give --concept" in result.notes[0]
