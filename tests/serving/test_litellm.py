"""Bodies as LiteLLM sends them. through_litellm.py tests with the proxy itself."""

import json
import urllib.request

from probeline.data import Message
from probeline.serving import litellm
from probeline.serving.middleware import GUARDRAIL
from tests.serving.running import BOAT, ZEBRA, lines, running


def test_prompts_replies_and_bare_texts_are_decided(tiny_probe, tmp_path):
    def action(kind, key="a", **fields):
        body = {"input_type": kind, "litellm_call_id": "one", "request_data": {"user_api_key_hash": key}, **fields}
        request = urllib.request.Request(server.url + GUARDRAIL, json.dumps(body).encode(), {"x-api-key": "client"})
        with urllib.request.urlopen(request) as response:
            return json.load(response)["action"]

    with running(tiny_probe, no_chat=True, audit=tmp_path / "log", audit_text=True) as server:
        assert action("request", structured_messages=[{"role": "user", "content": BOAT}], new_field=1) == "NONE"
        assert action("response", texts=[ZEBRA]) == "BLOCKED"
        assert action("response", "another key", texts=[BOAT]) == "NONE"
        assert action("request", texts=["", ZEBRA]) == "BLOCKED"
        assert action("response", texts=[""]) == "NONE"
    found = [[each["role"] for each in line["messages"]] for line in lines(tmp_path / "log")]
    assert found == [["user"], ["user", "assistant"], ["assistant"], ["user"]]
    assert {line["request_id"] for line in lines(tmp_path / "log")} == {"one"}


def test_the_oldest_prompts_make_room(monkeypatch):
    monkeypatch.setattr(litellm, "CHARACTERS_KEPT", 2500)
    prompts = litellm.RecentPrompts()
    for call in "abbc":
        prompts.keep(call, (Message("user", call * 1000),))
    assert [len(prompts.get(call)) for call in "abc"] == [0, 1, 1]
