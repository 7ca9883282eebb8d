"""Faults come from a scripted server. The local model is real, tiny and random."""

import logging
import socket
import threading
import time
from dataclasses import replace

import pytest

from probeline import ProbelineError
from probeline.llm.client import Client
from probeline.llm.config import LLMConfig
from probeline.llm.types import LLMRequest
from tests.llm.scripted import completion, scripted

SOON = {"retry-after-ms": 1}
KEY = "sk-not-a-real-key"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBELINE_CACHE", str(tmp_path))
    monkeypatch.delenv("PROBELINE_API_KEY", raising=False)
    return tmp_path


def client(server, **options):
    return Client(LLMConfig(**{"llm": "m", "endpoint": server.url, "retries": 0, **options}))


@pytest.mark.parametrize(
    ("reply", "failure", "cached"),
    [
        ((429, b"slow down", SOON), "rate limited", False),
        ((500, b"oops", SOON), "error", False),
        ((400, b"exceeds the available context size", {}), "too long", False),
        (b"<html>", "malformed", False),
        ({"choices": []}, "malformed", False),
        ({"choices": [{"message": {"content": 5}}]}, "malformed", False),
        (completion(""), "empty", False),
        (completion("no", "length"), "cut off", True),
        (completion("no", "content_filter"), "refused", True),
        (completion(None, refusal="I cannot"), "refused", True),
    ],
)
def test_a_fault_is_a_failed_reply_and_is_kept_only_if_it_would_recur(reply, failure, cached):
    with scripted(lambda _: reply) as server:
        mine = client(server)
        assert [mine.complete(LLMRequest("hi")).failure for _ in range(2)] == [failure] * 2
    assert (len(server.asked), mine.usage.failed) == (1 if cached else 2, 2)


def test_retries_wait_as_long_as_the_server_asks():
    script, times = iter([(429, b"", {"retry-after-ms": 200}), (500, b"", SOON), "fine"]), []
    with scripted(lambda _: times.append(time.monotonic()) or next(script)) as server:
        assert client(server, retries=2).complete(LLMRequest("hi")).text == "fine"
    assert times[1] - times[0] >= 0.2


def test_a_time_out_and_a_closed_port():
    done = threading.Event()
    with scripted(lambda _: done.wait(30) and "late") as server:
        assert client(server, timeout=0.1).complete(LLMRequest("hi")).failure == "timed out"
        done.set()
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        nobody = client(server, endpoint=f"http://127.0.0.1:{held.getsockname()[1]}/v1")
        assert nobody.complete(LLMRequest("hi")).failure == "unreachable"


def test_the_cache_is_keyed_by_all_that_changes_an_answer_and_outlives_the_client():
    base = LLMRequest("hi")
    changes = {"messages": "ho", "max_tokens": 5, "temperature": 1, "seed": 1, "schema": {}, "logprobs": True}
    requests = [base, *(replace(base, **{name: value}) for name, value in changes.items())]
    with scripted(lambda _: "fine") as server, scripted(lambda _: "other") as other:
        first, second = (client(server, input_price=2, output_price=10) for _ in range(2))
        assert first.complete_all(requests * 3) == second.complete_all(requests * 3)
        assert len(server.asked) == 7
        client(server, llm="n").complete(base)
        client(server, no_cache=True).complete(base)
        assert (len(server.asked), client(other).complete(base).text) == (9, "other")
    assert (first.usage.cost, second.usage.cost, second.usage.cached) == (pytest.approx(7 * 220e-6), 0, 21)


def test_a_run_that_dies_pays_for_no_row_twice(cache):
    requests, broken = [LLMRequest(str(number)) for number in range(6)], [True]
    with scripted(lambda prompt: (401, b"expired", {}) if prompt >= "3" and broken else prompt) as server:
        with pytest.raises(ProbelineError, match="401"):
            client(server, concurrency=1).complete_all(requests)
        broken.clear()
        server.asked.clear()
        next(cache.glob("llm/*/*.json")).write_text("{")
        assert [reply.text for reply in client(server).complete_all(requests)] == list("012345")
    assert len(server.asked) == 3 + 1  # the damaged entry is asked again


def test_concurrency_is_used_and_bounded():
    together, active, counts = threading.Barrier(3), [], []

    def answer(prompt):
        active.append(prompt)
        counts.append(len(active))
        together.wait(30)
        active.remove(prompt)
        return "fine"

    with scripted(answer) as server:
        client(server, concurrency=3).complete_all(LLMRequest(str(number)) for number in range(9))
    assert max(counts) == 3


def test_a_key_goes_to_the_endpoint_alone(monkeypatch, cache, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-host")
    replies = {"a": "fine", "b": (500, KEY.encode(), {}), "c": completion(None, refusal=KEY)}
    with scripted(lambda prompt: replies.get(prompt, (401, KEY.encode(), {}))) as server:
        client(server, no_cache=True).complete(LLMRequest("a"))
        monkeypatch.setenv("PROBELINE_API_KEY", KEY)
        got = client(server).complete_all(map(LLMRequest, replies))
        with pytest.raises(ProbelineError) as error:
            client(server).complete(LLMRequest("d"))
    assert [each["headers"]["authorization"] for each in server.asked[:2]] == ["Bearer none", f"Bearer {KEY}"]
    kept = [path.read_text() for path in cache.rglob("*.json")]
    assert len(kept) == 2 and KEY not in f"{kept} {got} {error.value} {caplog.text}"


def test_a_redirect_is_not_followed():
    with (
        scripted(lambda _: "fine") as other,
        scripted(lambda _: (307, b"", {"location": f"{other.url}/chat/completions"})) as server,
        pytest.raises(ProbelineError, match="307"),
    ):
        client(server).complete(LLMRequest("private"))
    assert not other.asked


def test_a_parameter_that_the_model_rejects_is_left_out():
    with scripted(lambda _: (400, b"logprobs unsupported", {}) if "logprobs" in server.asked[-1] else "no") as server:
        mine = client(server)
        assert [mine.complete(LLMRequest(text, logprobs=True)).text for text in "ab"] == ["no", "no"]
    assert len(server.asked) == 3


@pytest.mark.parametrize(
    "options",
    [{"endpoint": "localhost:80"}, {"endpoint": f"http://a:{KEY}@127.0.0.1"}, {"concurrency": 0}, {"timeout": 0}],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(ProbelineError) as error:
        LLMConfig(llm="m", **options)
    assert KEY not in str(error.value)


def test_a_local_model_writes_what_transformers_does(tiny_model):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from probeline._util.hardware import fast_dtype, pick_device

    mine, device = Client(LLMConfig(llm=tiny_model)), pick_device()
    reply = mine.complete(LLMRequest("the red boat", max_tokens=4, logprobs=True))
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    model = AutoModelForCausalLM.from_pretrained(tiny_model, dtype=fast_dtype(device), device_map=device)
    ids = tokenizer.apply_chat_template(LLMRequest("the red boat").turns, add_generation_prompt=True)["input_ids"]
    written = model.generate(torch.tensor([ids], device=device), max_new_tokens=4, do_sample=False)[0, len(ids) :]
    assert (reply.text, reply.failure, reply.input_tokens) == (tokenizer.decode(written), "cut off", len(ids))
    # In bfloat16 the likeliest tokens can tie.
    assert [token.top[token.text] for token in reply.tokens] == [max(token.top.values()) for token in reply.tokens]
    assert mine.complete(LLMRequest("boat " * 300)).failure == "too long"


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_text_for_this_machine_goes_through_no_proxy(monkeypatch, host):
    with scripted(lambda _: "server") as server, scripted(lambda _: "proxy") as proxy:
        for name, value in {"http_proxy": proxy.url.removesuffix("/v1"), "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        settings = LLMConfig(llm="m", endpoint=server.url.replace("127.0.0.1", host), no_cache=True)
        assert Client(settings).complete(LLMRequest("private")).text == "server"
