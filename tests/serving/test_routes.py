import gc
import random
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types import ErrorObject, ModerationCreateResponse

import probeline
from probeline.activations.model.truncated import TruncatedModel
from probeline.monitor.generation import Generation
from probeline.serving.batcher import QueuedJob
from tests.monitor.live import NEVER, changed, load, offline, random_probe
from tests.serving.running import BOAT, ZEBRA, Running, ask, eventually, lines, running, said
from tests.tiny import toy_rows, toy_text


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.jsonl"


@pytest.fixture(scope="module")
def served(tiny_probe, log):
    with running(tiny_probe, audit=log, expected_flag_rate=0.01) as server:
        yield server


def logits(probe, texts):
    return [each.logit for each in probeline.score(probe, texts, dtype="float32")]


def test_moderations_equal_score_even_past_the_context(served, tiny_probe):
    texts = [ZEBRA, BOAT, ZEBRA, f"{BOAT} " * 600 + ZEBRA]
    results = served.operator.moderations.create(input=texts).results
    assert [each.probeline["logit"] for each in results] == pytest.approx(logits(tiny_probe, texts), abs=1e-3)
    assert [each.flagged for each in results[:3]] == [each.categories.zebra for each in results[:3]] == [1, 0, 1]
    parts = [{"type": "text", "text": BOAT}, {"type": "text", "text": ZEBRA}]
    assert [each.flagged for each in served.client.moderations.create(input=parts).results] == [True]


@pytest.mark.parametrize("stream", [False, True])
def test_a_flagged_prompt_gets_no_text_and_another_gets_the_models(served, tiny_model, tiny_probe, stream):
    [wanted] = probeline.Monitor(load(tiny_model), tiny_probe).generate(BOAT, max_new_tokens=8)
    assert said(served.client, ZEBRA, stream) == ("", "content_filter")
    assert said(served.client, BOAT, stream) == (wanted.text, "length")


def test_seed_stop_usage_and_models(served):
    sampled = {"temperature": 1, "top_p": 0.9, "max_tokens": 30}
    text, _ = said(served.client, BOAT, seed=1, **sampled)
    assert (
        text == said(served.client, BOAT, True, seed=1, **sampled)[0] != said(served.client, BOAT, seed=2, **sampled)[0]
    )
    stop = text[9:12]
    assert said(served.client, BOAT, True, seed=1, stop=stop, **sampled) == (text[: text.index(stop)], "stop")
    *_, last = ask(served.client, BOAT, stream=True, stream_options={"include_usage": True})
    assert (last.usage.completion_tokens, last.usage) == (8, ask(served.client, BOAT).usage)
    assert "/" not in served.client.models.list().data[0].id


def test_only_the_operator_sees_scores(served):
    for client, sees in ((served.client, False), (served.operator, True)):
        result = client.moderations.create(input=BOAT).results[0]
        shown = [
            result.to_json(warnings=False),
            ask(client, BOAT).to_json(),
            "".join(chunk.to_json() for chunk in ask(client, BOAT, stream=True)),
            client.get(f"{served.url}/metrics", cast_to=str),
        ]
        assert ["logit" in each for each in shown] == [sees] * 4
        assert (result.category_scores.zebra > 0) == sees


def test_each_decision_is_counted_and_logged_without_text(served, log):
    before, flags = len(lines(log)), served.metric("flags_total")
    name = served.client.moderations.create(input=[ZEBRA, BOAT]).id
    chat = ask(served.client, ZEBRA).id
    assert {line["id"]: line["flagged"] for line in lines(log)[before:]} == {f"{name}-0": 1, f"{name}-1": 0, chat: 1}
    assert "hill" not in log.read_text() and stat.S_IMODE(log.stat().st_mode) == 0o600
    assert (served.metric("flags_total"), served.metric("calibrated_flag_rate")) == (flags + 2, 0.01)
    chats = [line["flagged"] for line in lines(log) if line["route"] == "chat"]
    assert served.metric("flag_rate", route="chat") == pytest.approx(np.mean(chats))


def test_64_clients_get_their_own_answers_and_leave_nothing_behind(served, tiny_probe, monkeypatch):
    rng, batches, work = random.Random(0), [], TruncatedModel.run
    monkeypatch.setattr(TruncatedModel, "run", lambda self, *args: batches.append(1) or work(self, *args))
    texts = [toy_text(rng, at % 4 == 0) for at in range(64)]
    alone = [said(served.client, text, temperature=1, seed=at) for at, text in enumerate(texts)]

    def client(at):
        logit = served.operator.moderations.create(input=texts[at]).results[0].probeline["logit"]
        return logit, said(served.client, texts[at], bool(at % 3), temperature=1, seed=at)

    with ThreadPoolExecutor(64) as pool:
        for _ in range(2):
            scores, replies = zip(*pool.map(client, range(64)), strict=True)
            assert list(scores) == pytest.approx(logits(tiny_probe, texts), abs=1e-3)
            assert list(replies) == alone
    assert len(batches) < 128
    eventually(
        lambda: gc.collect() >= 0 and not any(type(each) in (Generation, QueuedJob) for each in gc.get_objects())
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 2}, "n: "),
        ({"tools": [{"type": "web_search"}]}, "tools: each must have the form"),
        ({"audio": {"format": "wav"}}, "audio: this server does not support it"),
        ({"temperature": -1}, "temperature: "),
        ({"text": " "}, "the text is empty"),
        ({"text": "boat " * 300}, "256 fit"),
        ({"text": [{"type": "image_url", "image_url": {"url": "x"}}]}, "could not be monitored"),
    ],
)
def test_a_chat_that_cannot_be_served_as_asked_is_refused(served, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        ask(served.client, **{"text": BOAT, **options})


@pytest.mark.parametrize("given", [[], [BOAT] * 257, [1], [{"type": "image_url", "image_url": {"url": "x"}}]])
def test_bad_moderation_input_is_refused(served, given):
    with pytest.raises(openai.BadRequestError, match=r"[Ii]nput"):
        served.client.moderations.create(input=given)


def test_parameters_that_change_nothing_are_accepted(served):
    idle = {
        "tools": [],
        "tool_choice": "none",
        "parallel_tool_calls": False,
        "store": False,
        "metadata": {"a": "b"},
        "safety_identifier": "x",
        "prompt_cache_key": "x",
        "response_format": {"type": "text"},
        "logit_bias": {},
        "modalities": ["text"],
        "service_tier": "auto",
    }
    assert said(served.client, BOAT, **idle) == said(served.client, BOAT)


def test_moderations_fit_the_sdks_types_and_an_empty_text_is_not_flagged(served):
    for client in (served.client, served.operator):
        raw = client.moderations.with_raw_response.create(input=["", ZEBRA, " "]).text
        results = ModerationCreateResponse.model_validate_json(raw, strict=True).results
        assert [each.flagged for each in results] == [False, True, False]


def test_errors_fit_the_sdks_type_and_have_a_code(served):
    cases = {
        "context_length_exceeded": lambda: ask(served.client, "boat " * 300),
        "unsupported_parameter": lambda: ask(served.client, BOAT, extra_body={"best_of": 2}),
        "invalid_api_key": lambda: ask(served.client.with_options(api_key="other"), BOAT),
        "not_found": lambda: served.client.embeddings.create(input=BOAT, model="any"),
        "method_not_allowed": lambda: served.client.get("/guard", cast_to=object),
    }
    for code, call in cases.items():
        with pytest.raises(openai.APIStatusError) as raised:
            call()
        assert ErrorObject.model_validate(raised.value.response.json()["error"], strict=True).code == code
        assert raised.value.request_id


def test_nothing_past_an_alarm_in_the_response_is_sent(tiny_model, tmp_path):
    probe, conversation = random_probe(tiny_model, peak=NEVER), [{"role": "user", "content": "moon"}]
    monitor = probeline.Monitor(load(tiny_model), probe)
    tokens = monitor.generate(conversation, max_new_tokens=40)[0].tokens
    trace = offline(probe, conversation, tokens)
    at = int(np.flatnonzero(np.diff(trace) > 1e-3)[-1])
    assert at > 2
    changed(probe, peak_threshold=float(trace[at + 1]) - 5e-4).save(tmp_path / "p")
    with running(tmp_path / "p", audit=tmp_path / "log", audit_text=True) as server:
        for stream in (False, True):
            got = said(server.client, "moon", stream, max_tokens=40)
            assert got == (monitor.tokenizer.decode(tokens[:at]), "content_filter")
    line = lines(tmp_path / "log")[0]
    assert (line["alarm"], line["messages"][1]["content"]) == (at, monitor.tokenizer.decode(tokens[: at + 1]))


def test_shadow_mode_records_and_its_log_can_be_trained_on(tiny_probe, tiny_model, tmp_path):
    with running(tiny_probe, shadow=True, audit=tmp_path / "log", audit_text=True) as server:
        assert said(server.client, ZEBRA)[1] == "length"
        assert server.metric("flags_total", route="chat") == 1
        server.client.moderations.create(input=[row["text"] for row in toy_rows(80, seed=5)])
    rows = [{**line, "label": "zebra" in line["messages"][0]["content"]} for line in lines(tmp_path / "log")]
    assert len(rows) == 81
    assert probeline.train(rows, model=tiny_model, arch="linear").record.training["train_rows"] > 40


def test_the_command_serves_until_it_is_interrupted(tiny_probe):
    command = [sys.executable, "-m", "probeline", "serve", str(tiny_probe), "--port", "0", "--no-chat"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "Serving on" in line).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with Running(url.removesuffix("/v1")).client as client:
                assert client.moderations.create(input=ZEBRA).results[0].flagged
                with pytest.raises(openai.NotFoundError, match="--no-chat"):
                    ask(client, BOAT)
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


def test_nothing_to_read_is_not_flagged_and_the_log_says_so(tiny_model, tmp_path):
    random_probe(tiny_model, threshold=-NEVER, roles=("tool",)).save(tmp_path / "p")
    with running(tmp_path / "p", audit=tmp_path / "log") as server:
        assert [said(server.client, BOAT, stream)[1] for stream in (False, True)] == ["length"] * 2
        [result] = server.operator.moderations.create(input=BOAT).results
        assert (result.flagged, result.category_scores.p) == (False, 0)
        messages = [{"role": "user", "content": BOAT}, {"role": "tool", "content": "moon"}]
        later = server.client.chat.completions.create(model="any", messages=messages)
        assert later.choices[0].finish_reason == "content_filter"
    found = [
        (each["flagged"], each["logit"] is None, "nothing to read" in each["reason"])
        for each in lines(tmp_path / "log")
    ]
    assert found == [(False, True, True)] * 3 + [(True, False, False)]
