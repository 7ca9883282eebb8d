"""All of these come before vLLM is imported."""

from types import SimpleNamespace

import pytest

from probeline._util.errors import ProbelineError
from probeline.activations.vllm import environment
from probeline.cli import main
from probeline.serving.vllm import supported
from tests.monitor.live import random_probe
from tests.tiny import make_model


@pytest.fixture
def refusal(tiny_probe, capsys, monkeypatch):
    monkeypatch.setattr(environment.metadata, "distributions", lambda name: [])

    def run(*words):
        with pytest.raises(SystemExit, match="2"):
            main(["vllm", str(tiny_probe), *words])
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    "flag",
    [
        "--async-scheduling",
        "--enable_lora",
        "--pipeline-parallel-size",
        "--kv-transfer-config",
        "--hf-overrides={}",
        "--hf-overrides.key",
        "--chat-template",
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
    monkeypatch.setattr(environment.metadata, "distributions", lambda name: [SimpleNamespace(version="0.32.1")])
    assert "not tested with vLLM 0.32.1" in refusal()


@pytest.mark.parametrize("settings", [{"method": "eagle3", "model": "m"}, {"model": "m"}])
def test_speculation_with_a_draft_model(settings):
    with pytest.raises(ProbelineError, match="Use the method ngram"):
        supported.check_arguments(SimpleNamespace(model_tag=None, speculative_config=settings))


def test_probes_of_two_models(refusal, tmp_path):
    random_probe(make_model(tmp_path / "model", seed=1)).save(tmp_path / "other.probe")
    assert "Use one model for both" in refusal(str(tmp_path / "other.probe"), "--", "--enforce-eager")
