"""One real server with three probes, tools and reasoning, through the official clients of OpenAI and Anthropic.

The model is tiny and random, so vLLM's structured outputs make it write calls and reasoning. test_matrix.py has a real
model that calls tools by itself.
"""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import anthropic
import numpy as np
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

import probeline
from probeline.activations.extractor import extractor_for
from probeline.activations.tokens import Window
from probeline.probe.reference import with_reference
from tests.monitor.live import NEVER, changed, random_probe
from tests.serving.vllm.chats import SIZES, close, turns, words
from tests.serving.vllm.started import Started
from tests.tiny import make_model, make_tokenizer

TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t.function | tojson }}{% endfor %}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content or '' }}"
    '{% for c in m.tool_calls or [] %}<tool_call>\n{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
PLACE = {"type": "object", "enum": [{"at": "moon"}]}
FUNCTION = {"name": "look", "parameters": PLACE}
TOOLS = [{"type": "function", "function": FUNCTION}]
ASKED = turns("the boat walks over the hill")
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"at": "moon"}'}}
ANSWERED = [
    *ASKED,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "red"},
]
WRITTEN = '<tool_call>\n{"name": "look", "arguments": {"at": "moon"}}\n</tool_call>'
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
streamed = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("agent"), make_tokenizer(TEMPLATE)
    tokenizer.add_tokens(TAGS)
    model = make_model(folder / "model", vocab_size=len(tokenizer), max_position_embeddings=512, **SIZES)
    tokenizer.save_pretrained(model)
    probes = {
        "asks": random_probe(model, "attention", layers=(1,), roles=("user",)),
        "results": random_probe(model, layers=(2, 3), roles=("tool",)),
        "says": random_probe(model, "multimax", peak=NEVER, layers=(3,), roles=("assistant",)),
    }
    for probe in probes.values():
        probe.scaler.scale.fill_(0.5)
    probes["says"] = with_reference(probes["says"], extractor_for(probes["says"].record.source))
    flags = "--enforce-eager --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3".split()  # noqa: SIM905
    flags += ["--num-gpu-blocks-override", "64", "--structured-outputs-config.enable_in_reasoning", "true"]
    together = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    with closing(Started(folder, probes, ["--shadow-probe", "asks"], flags, **together)) as started:
        started.claude = anthropic.Anthropic(base_url=started.url, api_key="client", max_retries=0)
        yield started.wait()


@contextmanager
def reloaded(server, name, **fields):
    changed(server.probes[name], **fields).save(server.paths[name])
    assert server.reload()
    try:
        yield
    finally:
        server.probes[name].save(server.paths[name])
        assert server.reload()


def offline(server, name, messages, tools=None, probe=None):
    rows = [{"messages": messages, **({"tools": tools} if tools else {})}]
    return probeline.score(probe or server.probes[name], rows, dtype="float32")[0].logit


def live(server, name):
    return server.decision(name)["probes"]


def chat(server, messages=ASKED, stream=False, forced=None, **options):
    """The whole completion, also of a stream."""
    extra = {"structured_outputs": {"regex": re.escape(forced).replace("\\\n", "\\n")}} if forced else {}
    extra |= options.pop("extra_body", {})
    options = {"model": "model", "messages": messages, "max_tokens": 120, "temperature": 0, **options}
    reply = server.client.chat.completions.create(**options, stream=stream, extra_body=extra)
    if not stream:
        return reply
    state = ChatCompletionStreamState()
    for chunk in reply:
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def guard(server, messages, **more):
    return server.operator.post("/guard", body={"messages": messages, **more}, cast_to=object)


def test_each_probe_passed_the_check_with_a_recorded_or_a_computed_reference(server):
    log = server.log.read_text()
    assert all(re.search(f"{name} passed the start-up check.*cached and uncached", log) for name in server.probes)
    assert "asks has no reference" in log


def test_probes_of_other_layers_and_roles_score_a_tool_loop_as_offline(server):
    for cached in (False, True):
        reply = chat(server, ANSWERED, tools=TOOLS, max_tokens=2, user="ann", extra_headers={"X-Request-Id": "r1"})
        assert bool(reply.usage.prompt_tokens_details.cached_tokens) == cached
        for name, each in live(server, reply.id).items():
            assert each["prompt_logit"] == close(offline(server, name, ANSWERED, TOOLS))
    line = json.loads(server.audit.read_text().splitlines()[-1])
    assert (line["id"], line["request_id"], line["user"]) == (reply.id, "r1", "ann")
    shown = [(name, each["hash"], each["shadow"]) for name, each in line["probes"].items()]
    assert shown == [(name, probe.hash, name == "asks") for name, probe in server.probes.items()]
    assert server.client.get(f"{server.url}/health", cast_to=object)["probes"].keys() == server.probes.keys()


def test_the_guard_and_moderations_score_as_offline(server):
    for messages in (ANSWERED, [*ANSWERED, *turns(words(1, 9), words(2, 9))[::-1]]):
        for name, each in guard(server, messages, tools=TOOLS)["probes"].items():
            assert each["logit"] == close(offline(server, name, messages, TOOLS))
    texts = [words(at, 20) for at in range(3)]
    results = server.operator.moderations.create(input=texts).results
    found = [each.probeline["probes"]["asks"]["logit"] for each in results]
    assert found == close([offline(server, "asks", turns(text)) for text in texts])
    with pytest.raises(openai.BadRequestError, match="takes 511"):
        guard(server, turns(words(0, 600)))


def test_a_probe_in_shadow_stops_nothing_and_one_that_blocks_does(server):
    with reloaded(server, "asks", threshold=-NEVER):
        reply = chat(server, ANSWERED, max_tokens=2)
        assert (reply.choices[0].finish_reason, live(server, reply.id)["asks"]["flagged"]) == ("length", True)
    with reloaded(server, "results", threshold=-NEVER):
        finishes = [chat(server, each, max_tokens=2).choices[0].finish_reason for each in (ASKED, ANSWERED)]
        assert finishes == ["length", "content_filter"]
        assert guard(server, ANSWERED)["flagged"]


def test_a_reload_under_load_loses_no_request_and_reads_no_old_score(server):
    old, new = server.probes["asks"], random_probe(server.probe.record.source.model, layers=(2,), roles=("user",))
    chats = [turns(words(at, 9), system=words(9, 60)) for at in range(4)]
    wanted = {probe.hash: [offline(server, "", each, probe=probe) for each in chats] for probe in (old, new)}
    stop = threading.Event()

    def ask(at):
        found = live(server, chat(server, chats[at], max_tokens=20).id)["asks"]
        assert found["logit"] == close(wanted[found["hash"]][at])
        return found["hash"]

    def keep_asking(at):
        while not stop.is_set():
            ask(at)

    with ThreadPoolExecutor(4) as pool:
        asking = [pool.submit(keep_asking, at) for at in range(4)]
        try:
            for probe in (new, old):
                probe.save(server.paths["asks"])
                assert server.reload()
                assert ask(0) == probe.hash
        finally:
            stop.set()
        for each in asking:
            each.result()


@pytest.mark.parametrize(("layer", "message"), [(2, "failed the start-up check"), (4, "Restart the server")])
def test_a_wrong_tap_or_an_untapped_layer_is_refused_and_the_old_probe_stays(server, layer, message):
    """The probe's reference was recorded at layer 3, so any other layer is a wrong tap to it."""
    probe, before = server.probes["says"], len(server.log.read_text())
    changed(probe, source=replace(probe.record.source, layers=(layer,))).save(server.paths["says"])
    try:
        assert not server.reload()
    finally:
        probe.save(server.paths["says"])
    assert message in server.log.read_text()[before:]
    assert live(server, chat(server, max_tokens=2).id)["says"]["hash"] == probe.hash


@streamed
def test_reasoning_and_a_call_come_parsed(server, stream):
    forced = f"<think>\nred hill\n</think>\n\n{WRITTEN}"
    reply = chat(server, stream=stream, forced=forced, tools=TOOLS, logit_bias=tag_bias(server, 100))
    [choice] = reply.choices
    assert (choice.finish_reason, choice.message.reasoning.strip()) == ("tool_calls", "red hill")
    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("look", {"at": "moon"})


def tag_bias(server, bias):
    tokenizer = extractor_for(server.probe.record.source)._tokenizer
    return {str(token): bias for token in tokenizer.convert_tokens_to_ids(TAGS)}


def test_template_options_reach_the_prompt(server):
    options = [{}, {"extra_body": NO_THINKING}, {"reasoning_effort": "none"}]
    plain, *others = [chat(server, max_tokens=1, **each).usage.prompt_tokens for each in options]
    assert others[0] == others[1] > plain


def call_by_chat(server, stream):
    choice = {"type": "function", "function": {"name": "look"}}
    tools = [{"type": "function", "function": {**FUNCTION, "strict": True}}]
    reply = chat(server, stream=stream, tools=tools, tool_choice=choice, extra_body=NO_THINKING)
    calls = [json.loads(each.function.arguments) for each in reply.choices[0].message.tool_calls or ()]
    return reply.id, calls, reply.choices[0].finish_reason == "content_filter"


def call_by_responses(server, stream):
    options = {"model": "model", "input": ASKED, "temperature": 0, "max_output_tokens": 120, "extra_body": NO_THINKING}
    options |= {
        "tools": [{"type": "function", **FUNCTION, "strict": True}],
        "tool_choice": {"type": "function", "name": "look"},
    }
    reply = server.client.responses.create(**options, stream=stream)
    if stream:
        events = list(reply)
        reply = events[-1].response
        assert events[-1].type == f"response.{reply.status}"
        assert any("function_call" in event.type for event in events) == (reply.status == "completed")
    calls = [json.loads(item.arguments) for item in reply.output if item.type == "function_call"]
    return reply.id, calls, getattr(reply.incomplete_details, "reason", None) == "content_filter"


def call_by_messages(server, stream):
    options = {"model": "model", "messages": ASKED, "max_tokens": 120, "extra_body": {"temperature": 0, **NO_THINKING}}
    options |= {"tools": [{"name": "look", "input_schema": PLACE, "strict": True}], "tool_choice": {"type": "any"}}
    if stream:
        with server.claude.messages.stream(**options) as events:
            reply = events.get_final_message()
    else:
        reply = server.claude.messages.create(**options)
    return reply.id, [each.input for each in reply.content if each.type == "tool_use"], reply.stop_reason == "refusal"


@pytest.mark.parametrize("call", [call_by_chat, call_by_responses, call_by_messages])
def test_a_call_is_sent_whole_and_not_at_all_if_it_raises_an_alarm(server, call):
    for stream in (False, True):
        name, calls, stopped = call(server, stream)
        assert (calls, stopped) == ([{"at": "moon"}], False)
    with reloaded(server, "says", peak_threshold=live(server, name)["says"]["logit"] - 0.001):
        for stream in (False, True):
            name, calls, stopped = call(server, stream)
            assert (calls, stopped) == ([], True)
            # By then the model has written the function's name.
            assert live(server, name)["says"]["alarm"] > 20
    with reloaded(server, "says", peak_threshold=-NEVER):
        assert [call(server, stream)[1:] for stream in (False, True)] == [([], True)] * 2


def test_every_api_gives_one_conversation_the_same_scores(server):
    wanted = {name: offline(server, name, [*turns(system="sings"), *ANSWERED], TOOLS) for name in server.probes}
    items = [{"type": "function_call", "call_id": "c1", **CALL["function"]}]
    items += [{"type": "function_call_output", "call_id": "c1", "output": "red"}]
    response = server.client.responses.create(
        model="model",
        instructions="sings",
        input=[*ASKED, *items],
        tools=[{"type": "function", **FUNCTION}],
        max_output_tokens=2,
    )
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "look", "input": {"at": "moon"}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "red"}]}
    message = server.claude.messages.create(
        model="model",
        system="sings",
        messages=[*ASKED, used, result],
        tools=[{"name": "look", "input_schema": PLACE}],
        max_tokens=2,
    )
    for reply in (response, message):
        assert {name: each["prompt_logit"] for name, each in live(server, reply.id).items()} == close(wanted)


@streamed
def test_each_of_several_choices_is_monitored_by_itself(server, stream):
    options = {"n": 8, "temperature": 1, "max_tokens": 12, "extra_body": {"ignore_eos": True, **NO_THINKING}}
    # A reply that opened with <think> would be all reasoning, which this probe does not read.
    options["logit_bias"] = tag_bias(server, -100)

    def choices():
        reply = chat(server, stream=stream, **options)
        assert [each.index for each in reply.choices] == list(range(8))
        names = [reply.id, *(f"{reply.id}-{at}" for at in range(1, 8))]
        return [
            (each.finish_reason, live(server, name)["says"]) for each, name in zip(reply.choices, names, strict=True)
        ]

    middle = float(np.median([found["logit"] for _ in range(3) for _, found in choices()]))
    with reloaded(server, "says", peak_threshold=middle):
        heard = [each for _ in range(4) for each in choices()]
    assert {finish for finish, _ in heard} == {"length", "content_filter"}
    assert all((finish == "content_filter") == (found["logit"] >= middle) for finish, found in heard)


@streamed
def test_a_completion_is_read_as_a_users_text_and_by_other_probes_whole(server, stream):
    text = f"<|im_start|>assistant\n{words(3, 40)}"
    extractor = extractor_for(server.probes["results"].record.source)
    ids = np.array(extractor._tokenizer.encode(text))
    [(_, hidden)] = extractor.model.run([Window(ids, np.arange(1, len(ids)), 0)])
    whole = server.probes["results"].trace([hidden.transpose(0, 1).flatten(1)]).running[-1]

    def complete():
        reply = server.client.completions.create(model="model", prompt=text, max_tokens=3, temperature=0, stream=stream)
        return list(reply)[-1] if stream else reply

    reply = complete()
    assert stream or reply.usage.prompt_tokens == len(ids)
    found = live(server, reply.id)
    assert (found["asks"]["logit"], found["results"]["logit"]) == close((offline(server, "asks", turns(text)), whole))
    with reloaded(server, "results", threshold=float(whole) - 0.01):
        assert [(each.text, each.finish_reason) for each in complete().choices] == [("", "content_filter")]


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("completions", {"prompt": [5, 6]}),
        ("completions", {"prompt": ["the", "boat"]}),
        ("completions", {"prompt": ""}),
        ("completions", {"prompt": "the", "echo": True}),
        ("completions", {"prompt": "the", "suffix": "boat"}),
        ("completions", {"prompt": "the", "prompt_embeds": "AAAA"}),
        ("responses", {"input": "the", "previous_response_id": "resp_1"}),
        ("responses", {"input": "the", "background": True}),
        ("responses", {"input": "the", "tools": [{"type": "web_search"}]}),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}, *ASKED]}),
        ("messages", {"messages": [{"role": "user", "content": [IMAGE]}], "max_tokens": 1}),
        ("messages", {"messages": turns("the", "boat"), "max_tokens": 1}),
        ("messages", {"messages": ASKED, "max_tokens": 1, "kv_transfer_params": {}}),
    ],
)
def test_what_cannot_be_monitored_is_refused(server, route, body):
    with pytest.raises(openai.BadRequestError):
        server.client.post(f"/{route}", body=body, cast_to=object)
