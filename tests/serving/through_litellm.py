"""The guardrail behind a real LiteLLM proxy. `make test-litellm` installs the proxy and names this file."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import openai
import pytest

import probeline
from tests.serving.running import BOAT, ZEBRA, ask, lines, running, said

PROXY = os.environ.get("LITELLM", str(Path(__file__).parents[2] / ".venv-litellm/bin/litellm"))
KEY = "sk-only-for-this-test-0123456789"
# Left alone, LiteLLM downloads each of these lists.
LISTS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in LISTS} | {"LITELLM_TELEMETRY": "False", "DO_NOT_TRACK": "1"}


@pytest.fixture(scope="module")
def proxy(tiny_probe, tmp_path_factory):
    """A client of the proxy, and the guard's audit log. The model `tiny` is a server that stops nothing."""
    folder = tmp_path_factory.mktemp("litellm")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        running(tiny_probe, no_chat=True, audit=folder / "log", audit_text=True) as guard,
        running(tiny_probe, shadow=True) as model,
    ):
        tiny = {"model": "openai/tiny", "api_base": f"{model.url}/v1", "api_key": "client"}
        guardrail = {
            "guardrail": "generic_guardrail_api",
            "mode": ["pre_call", "post_call"],
            "api_base": guard.url,
            "api_key": "client",
            "default_on": True,
            "forward_messages_as_sent": True,
            "streaming_buffer_until_moderated": True,
        }
        settings = {
            "model_list": [
                {"model_name": "any", "litellm_params": tiny},
                {"model_name": "scripted", "litellm_params": tiny | {"mock_response": ZEBRA}},
            ],
            "guardrails": [{"guardrail_name": "probes", "litellm_params": guardrail}],
            "litellm_settings": {"telemetry": False},
            "general_settings": {"master_key": KEY},
        }
        (folder / "config.yaml").write_text(json.dumps(settings))
        command = [PROXY, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **OFFLINE}
        with (
            subprocess.Popen(command, cwd=folder, env=environment) as process,
            openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY, max_retries=0) as client,
        ):
            try:
                for _ in range(600):
                    assert process.poll() is None
                    with suppress(openai.APIConnectionError):
                        client.models.list()
                        break
                    time.sleep(0.5)
                yield client, folder / "log"
            finally:
                process.terminate()


@pytest.mark.parametrize("stream", [False, True])
def test_a_flagged_prompt_is_blocked_and_another_is_answered(proxy, stream):
    client, _ = proxy
    assert said(client, BOAT, stream, max_tokens=2)[0]
    with pytest.raises(openai.APIError, match="Flagged by: zebra"):
        said(client, ZEBRA, stream)


def test_roles_calls_and_tools_arrive_as_score_reads_them(proxy, tiny_probe):
    client, log = proxy
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": BOAT}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": ZEBRA},
    ]
    tools = [{"type": "function", "function": {"name": "look"}}]
    with pytest.raises(openai.APIError, match="Flagged by: zebra"):
        client.chat.completions.create(model="any", messages=messages, tools=tools, user="ann")
    [wanted] = probeline.score(tiny_probe, [{"messages": messages, "tools": tools}], dtype="float32")
    assert (lines(log)[-1]["logit"], lines(log)[-1]["user"]) == (pytest.approx(wanted.logit, abs=1e-3), "ann")


@pytest.mark.parametrize("stream", [False, True])
def test_a_flagged_reply_is_read_after_its_prompt_and_none_of_it_is_sent(proxy, stream):
    (client, log), heard = proxy, []
    with pytest.raises(openai.APIError, match="Flagged by: zebra"):
        answer = client.chat.completions.create(
            model="scripted", messages=[{"role": "user", "content": BOAT}], stream=stream
        )
        heard.extend(chunk.choices[0].delta.content or "" for chunk in answer)
    assert not "".join(heard)
    assert [each["role"] for each in lines(log)[-1]["messages"]] == ["user", "assistant"]


def test_an_image_cannot_be_read_so_the_call_fails(proxy):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(openai.APIError, match="Guardrail"):
        ask(proxy[0], [{"type": "text", "text": BOAT}, image])
