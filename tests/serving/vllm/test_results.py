"""Scripted engine results, for the cases that the real servers are not started with."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from probeline.deferral.decide import DeferralConfig
from probeline.llm.config import LLMConfig
from probeline.monitor.release import Reading
from probeline.serving.config import ServerConfig
from probeline.serving.probes import ServedProbe
from probeline.serving.session import Service
from probeline.serving.vllm.bodies import schemas
from probeline.serving.vllm.engine import monitored, reply_args
from probeline.serving.vllm.protocol import KEY
from tests.monitor.live import random_probe
from tests.tiny import make_tokenizer


@pytest.mark.parametrize(
    ("shadow", "alarm", "reason", "flagged"),
    [(True, 1, None, True), (False, 3, "moon", False), (False, None, "content_filter", False)],
    ids=["shadow", "an alarm past a stop string", "a stop string that looks like an alarm"],
)
def test_a_chat_that_was_not_stopped_is_recorded_and_shows_no_score(tiny_model, shadow, alarm, reason, flagged):
    probe, cpu = random_probe(tiny_model, peak=1.0), torch.device("cpu")
    served = ServedProbe("p", probe, cpu, shadow=shadow, llm=LLMConfig(), deferral=DeferralConfig())
    service = Service([served], Path(tiny_model), make_tokenizer(), ServerConfig())
    body = json.dumps({"messages": [{"role": "user", "content": "the boat"}]}).encode()
    session = asyncio.run(service.open_chat(body, schemas({})["/v1/chat/completions"], 256))
    assert reply_args(session)["modes"] == [(True, shadow)]

    async def results():
        output = SimpleNamespace(text="red", token_ids=[5, 6, 7], finish_reason="stop", stop_reason=reason)
        reading = Reading(prompt_logit=0, peak=2, alarm=alarm, read=8, failed=False)
        yield SimpleNamespace(outputs=[output], kv_transfer_params={KEY: [list(reading)]})

    async def heard():
        return [each async for each in monitored(session, results())]

    [result] = asyncio.run(heard())
    assert (result.kv_transfer_params, result.outputs[0].finish_reason, result.outputs[0].text) == (None, "stop", "red")
    assert [(name, each["p"]["flagged"]) for name, each in service.recent_chats] == [(session.id, flagged)]
