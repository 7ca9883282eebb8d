"""All of these come before vLLM is imported."""

from types import SimpleNamespace

import pytest
from transformers import AutoConfig

from probeline._util.errors import ProbelineError
from probeline.cli import main
from probeline.serving.vllm import supported
from tests.tiny import make_model


@pytest.fixture
def refusal(tiny_probe, capsys, monkeypatch):
    monkeypatch.setattr(supported.metadata, "distributions", lambda name: [])

    def run(*words):
        with pytest.raises(SystemExit, match="2"):
            main(["vllm", str(tiny_probe), *words])
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    "flag",
    [
        "--speculative-config={}",
        "--speculative-config.method",
        "--async-scheduling",
        "--enable_lora",
        "--pipeline-parallel-size",
        "-dp",
        "--kv-transfer-config",
        "--kv-cache-dtype",
        "--quantization",
        "--hf-overrides",
        "--worker-cls",
        "--config",
        "--spec",
    ],
)
def test_a_mode_that_is_not_listed(refusal, flag):
    assert f"exact under {flag.partition('=')[0]}." in refusal("--", "--max-model-len", "-1", flag, "2")


def test_the_second_runner_an_open_address_and_another_model(refusal, monkeypatch, tmp_path):
    assert "would let anyone in" in refusal("--host", "0.0.0.0")
    assert "Use one model for both" in refusal("--model", str(make_model(tmp_path, seed=1)))
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "1")
    assert "Unset VLLM_USE_V2_MODEL_RUNNER" in refusal()


def test_a_missing_or_untested_version(refusal, monkeypatch):
    assert "not installed. Run: pip install vllm==" in refusal()
    monkeypatch.setattr(supported.metadata, "distributions", lambda name: [SimpleNamespace(version="0.32.1")])
    assert "not tested with vLLM 0.32.1" in refusal()


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("gpt2", {"architectures": ["GPT2LMHeadModel"]}, "is a GPT2LMHeadModel"),
        ("mistral", {"architectures": ["MistralForCausalLM"], "sliding_window": 64}, "sliding-window"),
        ("llama", {"architectures": ["LlamaForCausalLM"], "quantization_config": {"bits": 4}}, "quantised"),
    ],
)
def test_an_untested_model(family, changes, message):
    with pytest.raises(ProbelineError, match=message):
        supported.check_model(AutoConfig.for_model(family, **changes), "m")
