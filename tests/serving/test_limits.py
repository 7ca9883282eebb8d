"""Keys, limits, and what happens when clients leave or the probe fails."""

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import openai
import pytest
import torch

from probeline import ProbelineError
from probeline.activations.model.hooks import ResidualHooks
from probeline.activations.model.truncated import TruncatedModel
from probeline.monitor.generation import Generation
from probeline.serving.config import Keys
from probeline.serving.transformers.server import Server
from tests.monitor.live import NEVER, random_probe
from tests.serving.running import BOAT, ZEBRA, ask, eventually, running, said


@pytest.fixture(scope="module")
def served(tiny_probe):
    with running(tiny_probe, max_queue=2, max_body=50_000) as server:
        yield server


def connection(server):
    return closing(http.client.HTTPConnection("127.0.0.1", urlsplit(server.url).port, timeout=60))


def status(server, path, body=None, **headers):
    with connection(server) as link:
        link.request("GET" if body is None else "POST", path, body, headers)
        return link.getresponse().status


@pytest.fixture
def stalled(monkeypatch):
    """Chats that ask for 200 tokens stand still at their third, until `go` is set."""
    go, chats, add = threading.Event(), [], Generation.add

    def slow(chat, token, ends):
        if chat.limit == 200 and len(chat.sampled) == 2:
            chats.append(chat)
            go.wait(60)
        add(chat, token, ends)

    monkeypatch.setattr(Generation, "add", slow)
    yield go, chats
    go.set()


def test_every_route_but_health_needs_the_key(served):
    for path, body in (
        ("/v1/models", None),
        ("/metrics", None),
        ("/v1/moderations", "{}"),
        ("/v1/chat/completions", ""),
    ):
        assert status(served, path, body) == status(served, path, body, authorization="Bearer wröng") == 401
    assert status(served, "/health") == 200


def test_keys_are_checked_before_any_socket_is_made(monkeypatch):
    monkeypatch.delenv("PROBELINE_CLIENT_KEY", raising=False)
    monkeypatch.setenv("PROBELINE_OPERATOR_KEY", "same")
    assert Keys.read("127.0.0.1").role_of("") == "client"
    for host in ("0.0.0.0", ""):
        with pytest.raises(ProbelineError, match="would let anyone in"):
            Keys.read(host)
    monkeypatch.setenv("PROBELINE_CLIENT_KEY", "same")
    with pytest.raises(ProbelineError, match="must differ"):
        Keys.read("127.0.0.1")


def test_without_keys_nobody_is_an_operator_and_browsers_are_refused(tiny_probe):
    with running(tiny_probe, {}, no_chat=True) as server:
        assert "probeline" not in server.operator.moderations.create(input=BOAT).results[0].model_extra
        assert status(server, "/v1/models") == 200
        assert status(server, "/v1/models", origin="null") == status(server, "/v1/models", host="other.invalid") == 403


def test_a_port_in_use_is_refused(served, tiny_probe):
    with pytest.raises(ProbelineError, match="another --port"):
        Server(tiny_probe, port=urlsplit(served.url).port)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("x" * 50_001, 413),
        ([b"x" * 30_000] * 2, 413),
        ("[" * 40_000, 400),
        (b"\xff", 400),
        ('{"input": "\\ud800"}', 400),
    ],
    ids=["large", "large in chunks", "deep", "not UTF-8", "half a character"],
)
def test_bad_bodies(served, body, wanted):
    assert status(served, "/v1/moderations", body, authorization="Bearer client") == wanted


def test_a_long_generation_holds_up_nothing_and_a_full_queue_answers_429(served, stalled):
    go, chats = stalled
    with ThreadPoolExecutor(2) as pool:
        long = [pool.submit(said, served.client, BOAT, max_tokens=200)]
        eventually(lambda: chats)
        assert said(served.client, BOAT)[1] == "length"
        long.append(pool.submit(said, served.client, BOAT, max_tokens=200))
        eventually(lambda: len(chats) == 2)
        with pytest.raises(openai.RateLimitError):
            ask(served.client, BOAT)
        assert served.client.moderations.create(input=ZEBRA).results[0].flagged
        go.set()
        assert long[0].result() == long[1].result()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_ends_its_generation(served, stalled, stream):
    (go, chats), decisions = stalled, served.metric("decisions_total")
    body = {"messages": [{"role": "user", "content": BOAT}], "max_tokens": 200, "temperature": 0, "stream": stream}
    with connection(served) as link:
        link.request("POST", "/v1/chat/completions", json.dumps(body), {"authorization": "Bearer client"})
        eventually(lambda: chats and served.metric("requests_under_way", route="chat"))
    eventually(lambda: not served.metric("requests_under_way", route="chat"))
    go.set()
    eventually(lambda: chats[0].done)
    assert (len(chats[0].sampled), served.metric("decisions_total")) == (2, decisions + 1)


def test_a_client_that_leaves_ends_its_long_moderation(served, monkeypatch):
    go, windows, run = threading.Event(), [], TruncatedModel.run
    monkeypatch.setattr(TruncatedModel, "run", lambda *args: (windows.append(1), go.wait(60)) and run(*args))
    with connection(served) as link:
        link.request(
            "POST", "/v1/moderations", json.dumps({"input": "boat " * 3000}), {"authorization": "Bearer client"}
        )
        eventually(lambda: windows)
    eventually(lambda: not served.metric("requests_under_way", route="moderations"))
    go.set()
    served.client.moderations.create(input=BOAT)
    assert len(windows) == 2


def test_a_text_that_cannot_be_read_fails_alone(served, monkeypatch):
    run = TruncatedModel.run

    def spoiled(model, windows):
        return ((at, hidden * torch.nan if hidden.shape[1] > 40 else hidden) for at, hidden in run(model, windows))

    def outcome(text):
        return status(served, "/v1/moderations", json.dumps({"input": text}), authorization="Bearer client")

    monkeypatch.setattr(TruncatedModel, "run", spoiled)
    monkeypatch.setattr("time.sleep", lambda _: threading.Event().wait(0.1))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(outcome, [BOAT, "boat " * 50])) == [200, 500]


def test_if_the_probe_or_the_log_fails_so_does_the_chat(tiny_model, tmp_path, monkeypatch):
    random_probe(tiny_model, peak=NEVER).save(tmp_path / "p")
    drain, heard = ResidualHooks.drain, []

    def spoil(columns):
        def spoiled(hooks):
            return {at: each * torch.nan if each.shape[1] == columns else each for at, each in drain(hooks).items()}

        monkeypatch.setattr(ResidualHooks, "drain", spoiled)

    with running(tmp_path / "p", audit=tmp_path / "log") as server:
        spoil(ask(server.client, BOAT).usage.prompt_tokens)
        for stream in (False, True):
            with pytest.raises(openai.InternalServerError):
                ask(server.client, BOAT, stream=stream)
        spoil(8)
        with pytest.raises(openai.APIError, match="could not be monitored"):
            heard.extend(chunk.choices[0].delta.content for chunk in ask(server.client, BOAT, stream=True))
        assert heard == [""]
        assert json.loads((tmp_path / "log").read_text().splitlines()[-1])["flagged"]
        monkeypatch.undo()
        (tmp_path / "log").unlink()
        (tmp_path / "log").mkdir()
        with pytest.raises(openai.InternalServerError):
            ask(server.client, BOAT)


def test_a_shutdown_lets_requests_finish(tiny_probe, stalled):
    go, chats = stalled
    with running(tiny_probe, drain_seconds=300) as server, ThreadPoolExecutor(1) as pool:
        wanted = said(server.client, BOAT, max_tokens=199)
        reply = pool.submit(said, server.client, BOAT, True, max_tokens=200)
        eventually(lambda: chats)
        server.stop()
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            eventually(lambda: not status(server, "/health"))
        go.set()
        assert reply.result() == wanted


def test_requests_that_outlast_a_shutdown_end_in_errors_of_the_api(tiny_probe, stalled, monkeypatch, capfd, tmp_path):
    (go, chats), windows, run = stalled, [], TruncatedModel.run
    monkeypatch.setattr(TruncatedModel, "run", lambda *args: (windows.append(1), go.wait(60)) and run(*args))
    with running(tiny_probe, drain_seconds=0, audit=tmp_path / "log") as server, ThreadPoolExecutor(1) as pool:
        stream = ask(server.client, BOAT, stream=True, max_tokens=200)
        moderation = pool.submit(server.client.moderations.create, input="boat " * 3000)
        eventually(lambda: chats and windows)
        server.stop()
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert (moderation.exception().status_code, moderation.exception().type) == (503, "server_error")
        go.set()
    assert json.loads((tmp_path / "log").read_text())["finish_reason"] is None
    assert "Traceback" not in capfd.readouterr().err
