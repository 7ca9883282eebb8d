"""Reloading, and the command's signals and settings."""

import gc
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import probeline
from probeline.llm.question import Question
from probeline.probe.record import Policy
from probeline.serving.probes import ServedProbe
from tests.monitor.live import NEVER, changed, random_probe
from tests.serving.running import BOAT, KEYS, Running, eventually, running, said, saved, scripted_judge
from tests.tiny import make_model, toy_text

CHAT = [{"role": "user", "content": BOAT}]


def health(server, client=None):
    return (client or server.operator).get(f"{server.url}/health", cast_to=object)["probes"]


def test_64_clients_lose_and_cross_no_answer_while_the_command_reloads(tiny_model, tiny_probe, tmp_path):
    versions = [random_probe(tiny_model, "linear", layers=(1,)), random_probe(tiny_model, "ema", layers=(4,))]
    [path], rng = saved(tmp_path, other=versions[0]), random.Random(0)
    texts = [toy_text(rng, at % 4 == 0) for at in range(64)]
    wanted = {
        probe.hash: [each.logit for each in probeline.score(probe, texts, dtype="float32")]
        for probe in (*versions, probeline.Probe.load(tiny_probe))
    }
    (tmp_path / "serve.toml").write_text(f'probes = ["{tiny_probe}", "{path}"]\nport = 1\ndtype = "float32"\n')
    command = [sys.executable, "-m", "probeline", "serve", "--config", str(tmp_path / "serve.toml")]
    environment, begun = os.environ | KEYS | {"PROBELINE_SERVE_PORT": "0"}, threading.Semaphore(0)

    def client(at):
        """Asks until it has met the new probe. Each answer must be that of its own text, by the probe that it names."""
        seen, messages = [], [{"role": "user", "content": texts[at]}]
        while versions[1].hash not in seen:
            options = {"model": "any", "messages": messages, "max_tokens": 4, "seed": at}
            chat = server.operator.chat.completions.create(**options)
            assert chat.choices[0].message.content == alone[at]
            [moderation] = server.operator.moderations.create(input=texts[at]).results
            for answer in (chat.probeline, moderation.probeline, server.guard(messages)):
                for each in answer["probes"].values():
                    assert each["logit"] == pytest.approx(wanted[each["hash"]][at], abs=1e-3)
                seen.append(answer["probes"]["other"]["hash"])
            if len(seen) == 3:
                begun.release()
        return seen

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(line for line in process.stderr if "Serving on" in line).split()[-1]
            server = Running(url.removesuffix("/v1"))
            alone = [
                said(server.client, text, max_tokens=4, temperature=1, seed=at)[0] for at, text in enumerate(texts)
            ]
            with ThreadPoolExecutor(64) as pool, server.client:
                clients = [pool.submit(client, at) for at in range(64)]
                started = all(begun.acquire(timeout=120) for _ in range(64))
                saved(tmp_path, other=versions[1])
                process.send_signal(signal.SIGHUP)
                histories = [each.result(300) for each in clients]
                assert started and all(seen[0] == versions[0].hash for seen in histories)
                assert server.metric("decisions_total", probe="other") == 64 + sum(map(len, histories))
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


def test_a_bad_file_leaves_all_the_old_probes_running(tiny_model, tmp_path):
    probe = random_probe(tiny_model)
    paths = saved(tmp_path, a=probe, b=probe)
    with running(paths, no_chat=True) as server:
        before = health(server)
        saved(tmp_path, a=changed(probe, threshold=-NEVER))
        foreign = random_probe(make_model(tmp_path / "other", seed=1)).to_bytes()
        for spoil in (lambda: paths[1].write_bytes(b"half"), lambda: paths[1].write_bytes(foreign), paths[1].unlink):
            spoil()
            assert not server.reload()
            assert health(server) == before and not server.guard(CHAT)["flagged"]
        saved(tmp_path, b=probe)
        assert server.reload() and server.guard(CHAT)["flagged"]
        assert [server.metric("reloads_total", outcome=each) for each in ("failed", "ok")] == [3, 1]
        assert server.metric("probe_info", hash=health(server)["a"]["hash"]) == 1
        assert server.metric("probe_info", probe="a", hash=before["a"]["hash"]) == 0


def test_thresholds_are_shown_to_the_operator_or_on_a_server_without_keys(tiny_probe):
    probe = probeline.Probe.load(tiny_probe)
    public = {"hash": probe.hash, "shadow": False}
    with running(tiny_probe, no_chat=True) as server:
        assert health(server, server.client) == {"zebra": public}
        assert health(server) == {"zebra": public | {"threshold": probe.threshold}}
        assert "threshold" not in server.client.get(f"{server.url}/metrics", cast_to=str)
        assert server.metric("threshold", probe="zebra") == pytest.approx(probe.threshold)
    with running(tiny_probe, {}, no_chat=True) as server:
        assert health(server)["zebra"]["threshold"] == probe.threshold


def test_each_probe_asks_its_own_question_and_a_replaced_one_finishes_its_request(tiny_model, tmp_path):
    probe, go, asked = random_probe(tiny_model), threading.Event(), []
    banded = {name: changed(probe, policy=Policy(None, None, question=Question(f"{name}?"), llm="j")) for name in "xy"}

    def answer(prompt):
        asked.append(prompt)
        go.wait(60)
        return "yes" if "x?" in prompt else "no"

    with (
        scripted_judge(answer) as endpoint,
        ThreadPoolExecutor(1) as pool,
        running(saved(tmp_path, **banded, plain=probe), endpoint=endpoint, no_chat=True) as server,
    ):
        waiting = pool.submit(server.guard, CHAT)
        eventually(lambda: len(asked) == 2)
        saved(tmp_path, x=probe)
        assert server.reload()
        go.set()
        decided = [(each["flagged"], each["decided_by"]) for each in waiting.result()["probes"].values()]
        assert decided == [(True, "judge"), (False, "judge"), (False, "probe")]
        assert not server.guard(CHAT)["flagged"]

        def held():
            gc.collect()
            return sum(type(each) is ServedProbe and each.name == "x" for each in gc.get_objects())

        eventually(lambda: held() == 1)
