"""Scripted engine results, for the cases that the two real servers are not started with."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import torch

from probeline.monitor import Watch
from probeline.serving.config import ServerConfig
from probeline.serving.ledger import Ledger
from probeline.serving.vllm.chats import Chats
from probeline.serving.vllm.notes import KEY, Report
from probeline.serving.vllm.vouched import PARAMETERS
from tests.monitor.live import random_probe
from tests.tiny import make_tokenizer


@pytest.mark.parametrize(
    ("shadow", "alarm", "reason", "flagged"),
    [(True, 1, None, True), (False, 3, "moon", False), (False, None, "content_filter", False)],
    ids=["shadow", "an alarm past a stop string", "a stop string that looks like an alarm"],
)
def test_a_chat_that_was_not_stopped_is_recorded_and_shows_no_score(tiny_model, shadow, alarm, reason, flagged):
    probe, settings = random_probe(tiny_model, peak=1.0), ServerConfig(shadow=shadow)
    chats = Chats(Watch(probe, torch.device("cpu")), make_tokenizer(), None, Ledger(settings, probe.record), settings)
    body = json.dumps({"messages": [{"role": "user", "content": "the boat"}]}).encode()
    chat, _ = chats.admit(body, 256, PARAMETERS)
    assert (chat.ticket["shadow"], chat.ticket["follows"]) == (shadow, True)

    async def results():
        output = SimpleNamespace(text="red", token_ids=[5, 6, 7], finish_reason="stop", stop_reason=reason)
        report = Report(prompt_logit=0, peak=2, alarm=alarm, read=8, failed=False)
        yield SimpleNamespace(outputs=[output], kv_transfer_params={KEY: report})

    async def heard():
        return [each async for each in chats.follow(chat, "one", results())]

    [result] = asyncio.run(heard())
    assert (result.kv_transfer_params, result.outputs[0].finish_reason, result.outputs[0].text) == (None, "stop", "red")
    assert [(each["id"], each["flagged"]) for each in chats.decisions] == [("one", flagged)]
