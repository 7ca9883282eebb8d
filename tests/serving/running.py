"""Real servers on loopback, and a scripted judge for verdicts and faults that no model gives on demand."""

import json
import threading
import time
from contextlib import contextmanager

import openai
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from probeline.serving.transformers import engine
from probeline.serving.transformers.server import Server
from tests.llm.scripted import scripted
from tests.tiny import make_tokenizer

ZEBRA, BOAT = "the red zebra walks over the hill", "the red boat walks over the hill"
KEYS = {"PROBELINE_CLIENT_KEY": "client", "PROBELINE_OPERATOR_KEY": "operator"}


class Running:
    metrics_path = "/metrics"

    def __init__(self, url, stop=None, reload=None):
        self.url, self.stop, self.reload = url, stop, reload
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="client", max_retries=0, timeout=300)
        self.operator = self.client.with_options(api_key="operator")

    def guard(self, messages, operator=True, headers=None, **more):
        client, options = self.operator if operator else self.client, {"headers": headers or {}}
        return client.post("/guard", body={"messages": messages, **more}, cast_to=object, options=options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.operator.get(self.url + self.metrics_path, cast_to=str))
        samples = [each for family in families for each in family.samples if each.name == f"probeline_{name}"]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())


@contextmanager
def running(probe, keys=KEYS, **options):
    with pytest.MonkeyPatch.context() as patch:
        for name in KEYS:
            patch.setenv(name, keys.get(name, ""))
        server = Server(probe, port=0, dtype="float32", **options)
    thread = threading.Thread(target=server.run)
    thread.start()
    served = Running(server.url, server.stop, server.reload)
    try:
        yield served
    finally:
        served.client.close()
        server.stop()
        thread.join()


def ask(client, text, **options):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(
        model="any", messages=messages, **{"max_tokens": 8, "temperature": 0, **options}
    )


def said(client, text, stream=False, **options):
    """The reply's text and its finish reason."""
    answer = ask(client, text, stream=stream, **options)
    if not stream:
        return answer.choices[0].message.content, answer.choices[0].finish_reason
    choices = [chunk.choices[0] for chunk in answer]
    return "".join(each.delta.content or "" for each in choices), choices[-1].finish_reason


def script(monkeypatch, text):
    """Makes each reply of a model with the tiny tokenizer say this text."""
    ids = [*make_tokenizer().encode(text), 2]

    def sampler(*_):
        tokens = iter(ids)
        return lambda _, logits: torch.full_like(logits, -torch.inf).index_fill(1, torch.tensor(next(tokens, 2)), 0)

    monkeypatch.setattr(engine, "Sampler", sampler)


def saved(folder, **probes):
    """The files of these probes, each named after its keyword."""
    for name, probe in probes.items():
        probe.save(folder / f"{name}.probe")
    return [folder / f"{name}.probe" for name in probes]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def eventually(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("The condition never held.")


@contextmanager
def scripted_judge(answer):
    """`answer(prompt)` gives the reply's text. Yields the endpoint."""
    with scripted(answer) as server:
        yield server.url
