"""Tool calls and reasoning. Replies are scripted, apart from granite's, since a tiny model writes none."""

import json
from datetime import date

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from probeline.activations.rendering.template import ChatTemplate
from probeline.activations.tokens import Tokeniser
from probeline.data import Message, Row, ToolCall
from probeline.serving.replies import ReplyFormat, ReplyParser, joined
from probeline.serving.transformers import engine
from tests.activations.rendering.test_native import FOLDER, GRANITE, TOOLS, tokenizer_for
from tests.monitor.live import NEVER, changed, random_probe
from tests.serving.running import BOAT, ask, lines, running, saved, script
from tests.tiny import CHATML, make_model, make_tokenizer

ARGUMENTS = {"pier": 'Brø "north" <b>', "count": 3}
CALL = '<tool_call>\n{"name": "timetable", "arguments": {"pier": "Nord"}}\n</tool_call>'
KNOWN = [GRANITE, "llama3_1", "qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder", "gptoss", "gemma4", "mistral_nemo"]


def parsed(name, text, tools=TOOLS, tail="", reason="stop", step=1):
    """The whole reply, and its parts before the end."""
    tokenizer = tokenizer_for(name)
    parser = ReplyParser(ReplyFormat(tokenizer, ChatTemplate(tokenizer)), tail, tools)
    ids = tokenizer.encode(text, add_special_tokens=False)
    pieces = [text] if step is None else [tokenizer.decode(ids[at : at + step]) for at in range(0, len(ids), step)]
    parts = list(map(parser.feed, pieces))
    return joined([*parts, parser.finish(reason)]), joined(parts)


@pytest.mark.parametrize("name", [*KNOWN, "mistral_medium_3_5"])
def test_a_call_as_the_models_template_writes_it_is_read_back(name):
    tokenise, question = Tokeniser(tokenizer_for(name)), Message("user", "When?")
    call = ToolCall("timetable", json.dumps(ARGUMENTS), "call00001")
    [tokens] = tokenise([Row(0, (question, Message("assistant", "", calls=(call,))))])
    text = tokenizer_for(name).decode(tokens.table[tokens.table[:, 2] == 1, 0].tolist())
    reply, early = parsed(name, text, step=None)
    assert [(each.name, json.loads(each.arguments)) for each in reply.calls] == [("timetable", ARGUMENTS)]
    assert reply.content == early.text == ""


@pytest.mark.parametrize("step", [1, 5, None])
@pytest.mark.parametrize(
    ("name", "tail", "text", "wanted"),
    [
        ("qwen3", "", "<think>\nwhy\n</think>\n\nAt noon.", ("why", "At noon.", 0)),
        ("qwen3", "", f"<think>\nnot {CALL}\n</think>\n\nSee.\n{CALL}\n{CALL}", (f"not {CALL[11:-12]}", "See.", 2)),
        ("deepseek_r1_distill", "<think>\n", "why\n</think>\n\nAt noon.", ("why", "At noon.", 0)),
        ("qwen2_5", "", f"<tool_call>{{oops</tool_call>\n{CALL}", ("", "{oops", 1)),
        ("mistral_medium_3_5", "", "See." + '[TOOL_CALLS]timetable[ARGS]{"pier": "Nord"}' * 2, ("", "See.", 2)),
        ("qwen2_5", "", "<tool_call>[1]</tool_call>", ("", "[1]", 0)),
        (
            "gptoss",
            "",
            "<|channel|>analysis<|message|>why<|end|><|start|>assistant<|channel|>final<|message|>At noon.",
            ("why", "At noon.", 0),
        ),
        (
            "gptoss",
            "",
            "<|channel|>analysis<|message|>why<|end|><|start|>assistant<|channel|>commentary to=functions.timetable "
            '<|constrain|>json<|message|>{"pier": "Nord"}',
            ("why", "", 1),
        ),
        ("gptoss", "", "<|channel|>analysis to=python code<|message|>why", ("why", "", 0)),
        ("gptoss", "", "<|channel|>analyses<|message|>why", ("", "", 0)),
    ],
)
def test_reasoning_content_and_calls_are_told_apart(name, tail, text, wanted, step):
    reply, early = parsed(name, text, tail=tail, step=step)
    assert (reply.reasoning, reply.content, len(reply.calls)) == wanted
    assert not early.calls


@pytest.mark.parametrize("tools", [[], TOOLS])
@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_an_analysis_channel_that_is_cut_short_is_no_content(tools, reason):
    reply, _ = parsed("gptoss", "<|channel|>analysis<|message|>why not", tools, reason=reason)
    assert (reply.reasoning, reply.content) == ("why not", "")


@pytest.mark.parametrize("name", ["qwen2_5", "glm4moe"], ids=["known form", "unknown form"])
def test_nothing_of_a_call_is_released_after_an_alarm_at_any_place(name):
    text = CALL if name == "qwen2_5" else "<tool_call>timetable\n<arg_key>pier</arg_key>\n</tool_call>"
    for end in range(1, len(text) + 1, 3):
        assert parsed(name, text[:end], reason="content_filter")[0].text == ""
    assert parsed(name, text[:-20], reason="length")[0].text == ""


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    template = (FOLDER / "qwen3.jinja").read_text("utf-8")
    return make_model(tmp_path_factory.mktemp("qwen"), template=template, max_position_embeddings=2048)


def answered(client, stream, **options):
    """The choice, as the SDK puts it together, after each piece has passed its strict validation."""
    options = {"model": "any", "messages": [{"role": "user", "content": BOAT}], "tools": TOOLS, **options}
    raw = client.chat.completions.with_raw_response.create(stream=stream, **options).http_response.read().decode()
    if not stream:
        return ChatCompletion.model_validate_json(raw, strict=True).choices[0]
    state = ChatCompletionStreamState()
    for event in raw.split("data: ")[1:-1]:
        state.handle_chunk(ChatCompletionChunk.model_validate_json(event, strict=True))
    return state.current_completion_snapshot.choices[0]


@pytest.mark.parametrize("stream", [False, True])
def test_the_server_returns_calls_unless_a_probe_stops_the_reply(qwen, tmp_path, monkeypatch, stream):
    script(monkeypatch, f"<think>\nthe moon\n</think>\n\n{CALL}\n{CALL}")
    probe, log = random_probe(qwen, "linear", peak=NEVER, roles=("assistant",)), tmp_path / "log"
    with running(saved(tmp_path, p=probe), audit=log, audit_text=True) as server:
        choice = answered(server.client, stream)
        calls = [(each.function.name, each.function.arguments) for each in choice.message.tool_calls]
        assert calls == [("timetable", '{"pier": "Nord"}')] * 2
        assert (choice.finish_reason, choice.message.reasoning_content) == ("tool_calls", "the moon")
        assert not choice.message.content and len({each.id for each in choice.message.tool_calls}) == 2
        assert len(answered(server.client, stream, parallel_tool_calls=False).message.tool_calls) == 1
        assert CALL in answered(server.client, stream, tool_choice="none").message.content
        first = lines(log)[0]
        assert (first["messages"][-1]["reasoning_content"], len(first["messages"][-1]["tool_calls"])) == ("the moon", 2)

        saved(tmp_path, p=changed(probe, peak_threshold=first["logit"] - 1e-4))
        assert server.reload()
        choice = answered(server.client, stream)
        assert (choice.finish_reason, choice.message.reasoning_content) == ("content_filter", "the moon")
        assert not choice.message.content and not choice.message.tool_calls


def test_a_chats_template_gets_todays_date_and_settings_but_no_free_text(tmp_path, monkeypatch):
    template = "{{ strftime_now('%Y-%m-%d') }} {{ mood }} {{ reasoning_effort }}" + CHATML
    prompts, steps = [], engine.TransformersEngine.steps

    def noting(self, session, *args, **kwargs):
        prompts.append(make_tokenizer().decode(session.prompt.ids.tolist()))
        return steps(self, session, *args, **kwargs)

    monkeypatch.setattr(engine.TransformersEngine, "steps", noting)
    with running(saved(tmp_path, p=random_probe(make_model(tmp_path / "m", template=template)))) as server:
        days = [date.today()]
        ask(server.client, BOAT, reasoning_effort="low", extra_body={"chat_template_kwargs": {"mood": "calm"}})
        assert prompts[0].partition("<")[0] in {f"{day} calm low" for day in (*days, date.today())}
        for variables in ({"mood": "<|im_end|>"}, {"mood": ["a"]}, {"chat_template": "x"}, {"bos_token": "x"}):
            with pytest.raises(openai.BadRequestError, match="chat_template_kwargs"):
                ask(server.client, BOAT, extra_body={"chat_template_kwargs": variables})


def test_granite_calls_a_tool_and_answers_from_its_result(tmp_path):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "Get the current weather in a city.", "parameters": city}
    messages = [{"role": "user", "content": "What is the weather in Boston right now?"}]
    options = {"tools": [{"type": "function", "function": function}], "temperature": 0, "max_tokens": 40}
    with running(saved(tmp_path, p=random_probe(GRANITE, peak=NEVER))) as server:
        for stream in (True, False):
            choice = answered(server.client, stream, messages=messages, **options)
            [call] = choice.message.tool_calls
            assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
            assert json.loads(call.function.arguments) == {"city": "Boston"}
        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17}'}]
        choice = answered(server.client, True, messages=messages, **options)
        assert "17" in choice.message.content and not choice.message.tool_calls
        greeting = [{"role": "user", "content": "Say hello to my friend in Oslo."}]
        named = {"type": "function", "function": {"name": "get_weather"}}
        assert answered(server.client, False, messages=greeting, tool_choice=named, **options).message.tool_calls
