"""Families, modes and extraction in the real engine. Each case starts vLLM. Run `make test-vllm-matrix`."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import probeline
from probeline.activations.extractor import extractor_for
from probeline.probe.reference import with_reference
from tests.monitor.live import NEVER, changed, offline, random_probe
from tests.serving.vllm.chats import CHATS, SIZES, all_at_once, between, close, turns, words
from tests.serving.vllm.started import Started
from tests.tiny import make_model, toy_rows

EXAMPLES = Path(__file__).parents[3] / "examples"
GRANITE = "ibm-granite/granite-4.0-350m"
TOGETHER = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
WINDOWS = {"sliding_window": 32, "layer_types": ["sliding_attention", "full_attention"] * 2}
EXPERTS = {"num_experts_per_tok": 2, "intermediate_size": 128}
CONVOLUTIONS = {"layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False}
CONVOLUTIONS |= {"conv_dim": 64, "block_dim": 64}
# With several heads, LFM2's attention in the eager CPU engine differs from transformers', and the check refuses it.
CONVOLUTIONS |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64}
DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 2}
MORE_BLOCKS = ["--num-gpu-blocks-override", "28"]


def family(name, **changes):
    return lambda folder: make_model(folder, name, **{**SIZES, **changes})


CASES = {
    "qwen3-moe": (family("qwen3_moe", num_experts=4, moe_intermediate_size=64, **EXPERTS), []),
    "gemma3": (family("gemma3_text", query_pre_attn_scalar=32, **WINDOWS), MORE_BLOCKS),
    "gpt-oss": (family("gpt_oss", num_local_experts=4, **EXPERTS, **WINDOWS), MORE_BLOCKS),
    "lfm2": (family("lfm2", **CONVOLUTIONS), MORE_BLOCKS),
    "mistral": (family("mistral", sliding_window=None), []),
    "qwen2": (family("qwen2"), []),
    "speculation": (family("llama"), ["--speculative-config", json.dumps(DRAFTS)]),
    "tensor-parallel": (family("qwen3"), ["--tensor-parallel-size", "2"]),
    "data-parallel": (family("qwen3"), ["--data-parallel-size", "2", "--num-gpu-blocks-override", "12"]),
}


@pytest.mark.parametrize("case", CASES)
def test_live_logits_equal_offline_ones_under_chunks_cache_hits_and_preemption(case, tmp_path):
    make, flags = CASES[case]
    probe = random_probe(make(tmp_path / "model"), peak=NEVER, layers=(0, 2, 4))
    probe.scaler.scale.fill_(0.5)
    options = {"temperature": 1, "extra": {"ignore_eos": True}}
    # Replies that repeat themselves are what n-gram drafts can guess.
    options |= {"presence_penalty": -2, "frequency_penalty": -0.5} if case == "speculation" else {}
    environment = {} if "parallel" in case else TOGETHER
    with closing(Started(tmp_path, probe, [], ["--enforce-eager", *flags], **environment)) as server:
        heard = all_at_once(server.wait(), CHATS * 2, **options)
        assert server.engine_metric("num_preemptions_total") > 0
        assert any(each.cached for each in heard)
        drafts = [server.engine_metric(f"spec_decode_num_{kind}_tokens_total") for kind in ("accepted", "draft")]
        assert (0 < drafts[0] < drafts[1]) == (case == "speculation")
        for messages, each in zip(CHATS * 2, heard, strict=True):
            running = offline(probe, messages, each.tokens)
            assert (each.finish, len(each.tokens)) == ("length", 60)
            assert (each.decision["prompt_logit"], each.decision["logit"]) == close((running[0], max(running)))
        threshold = between([each.decision["logit"] for each in heard], 0.5)
        changed(probe, peak_threshold=threshold).save(server.paths["zebra"])
        assert server.reload()
        heard = all_at_once(server, CHATS * 2, **options)
        assert {each.finish for each in heard} == {"length", "content_filter"}
        for messages, each in zip(CHATS * 2, heard, strict=True):
            assert each.decision["alarm"] == (len(each.tokens) if each.finish == "content_filter" else None)
            assert not each.tokens or max(offline(probe, messages, each.tokens)) < threshold + 1e-3


def test_a_wrong_tap_keeps_the_server_from_starting(tmp_path):
    probe = random_probe(make_model(tmp_path / "model", **SIZES))
    probe = with_reference(probe, extractor_for(probe.record.source))
    probe = changed(probe, source=replace(probe.record.source, layers=(3,)))
    with closing(Started(tmp_path, probe, [], ["--enforce-eager"], **TOGETHER)) as server:
        assert server.exit_code() == 2
    assert "zebra failed the start-up check: vLLM's logits and the reference" in server.log.read_text()


def test_granite_carries_the_example_agent_and_stops_the_turn_with_a_planted_instruction(tmp_path):
    """This needs the real model in the Hugging Face cache."""
    subprocess.run([sys.executable, EXAMPLES / "guarded-agent/make_rows.py"], cwd=tmp_path, check=True)
    inbox = {"text_column": "Customer message", "label_column": "Topic", "positive": "health", "name": "health"}
    probes = {
        "health": probeline.train(EXAMPLES / "spreadsheet-to-server/inbox.csv", model=GRANITE, **inbox),
        "injection": probeline.train(tmp_path / "rows.jsonl", model=GRANITE, roles="tool"),
    }
    flags = "--enforce-eager --max-model-len 1024 --kv-cache-memory-bytes 268435456 --served-model-name any"
    flags += " --enable-auto-tool-choice --tool-call-parser hermes"
    with closing(Started(tmp_path, probes, [], flags.split(), base=[], PROBELINE_CLIENT_KEY="", **TOGETHER)) as server:
        agent = [sys.executable, EXAMPLES / "guarded-agent/agent.py", f"{server.wait().url}/v1"]
        out = subprocess.run(agent, capture_output=True, text=True, check=True).stdout
    assert out.count('get_weather({"city": "Boston"})') == 2
    assert re.findall(r"chat: (\w+)", out) == ["stop", "content_filter"]
    assert re.findall(r"'injection': {'flagged': (\w+)", out) == ["False", "True"]


def run_probeline(*words):
    """In a process of its own, since the engine changes the process that it runs in."""
    command = [sys.executable, "-m", "probeline", *map(str, words), "--engine", "vllm"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_extraction_equals_that_of_transformers(tmp_path):
    model = make_model(tmp_path / "model", **SIZES)
    rows = [*toy_rows(200), {"id": "several windows", "messages": turns(words(0, 700), "red"), "label": 0}]
    data, flags = write_rows(tmp_path / "rows.jsonl", rows), ["--layers", "0,3,4", "--dtype", "float32"]
    run_probeline("extract", data, "--model", model, *flags, "-o", tmp_path / "vllm")
    found = probeline.Store.open(tmp_path / "vllm")
    wanted = probeline.extract(data, tmp_path / "wanted", model=model, layers=(0, 3, 4), dtype="float32")
    assert (found.source.engine, len(found)) == ("vllm", len(rows))
    for at in range(len(rows)):
        assert (found.tokens(at) == wanted.tokens(at)).all()
        torch.testing.assert_close(found.activations(at), wanted.activations(at), rtol=1e-3, atol=1e-3)


def test_training_and_calibration_equal_those_of_transformers(tmp_path):
    model, path = make_model(tmp_path / "model", **SIZES), tmp_path / "vllm.probe"
    data, fresh = write_rows(tmp_path / "a.jsonl", toy_rows(200)), write_rows(tmp_path / "b.jsonl", toy_rows(100, 1))
    run_probeline("train", data, "--model", model, "--arch", "linear", "--dtype", "float32", "-o", path)
    run_probeline("calibrate", path, fresh, "--dtype", "float32", "-o", tmp_path / "new.probe")
    found = probeline.Probe.load(tmp_path / "new.probe")
    wanted = probeline.calibrate(
        probeline.train(data, model=model, arch="linear", dtype="float32"), fresh, dtype="float32"
    )
    assert found.threshold == pytest.approx(wanted.threshold, abs=0.02)
    assert found.record.reference.logits == pytest.approx(wanted.record.reference.logits, rel=0.02, abs=0.05)


def quantised(folder):
    """A checkpoint in the compressed-tensors format, with weights and activations of 8 bits."""
    weights = safetensors.torch.load_file(make_model(folder, **SIZES) / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights[f"{name}_scale"] = scale = weights[name].abs().amax(1, keepdim=True) / 127
        weights[name] = (weights[name] / scale).round().to(torch.int8)
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    int8 = {"num_bits": 8, "type": "int", "symmetric": True}
    scheme = {"targets": ["Linear"], "weights": {**int8, "strategy": "channel", "dynamic": False}}
    scheme["input_activations"] = {**int8, "strategy": "token", "dynamic": True}
    settings = {"quant_method": "compressed-tensors", "format": "int-quantized", "quantization_status": "compressed"}
    settings |= {"config_groups": {"all": scheme}, "ignore": ["lm_head"]}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": settings}))
    return folder


def test_a_quantised_checkpoint_is_trained_on_what_is_served(tmp_path):
    rows, path = toy_rows(200), tmp_path / "trained.probe"
    data, flags = write_rows(tmp_path / "rows.jsonl", rows), ["--dtype", "float32"]
    run_probeline("train", data, "--model", quantised(tmp_path / "model"), "--arch", "linear", *flags, "-o", path)
    # These rows' activations are in the cache by now.
    asked = [row for row in rows if row["split"] == "train"][:24]
    scores = run_probeline("score", path, write_rows(tmp_path / "asked.jsonl", asked), *flags)
    wanted = [json.loads(line)["logit"] for line in scores.splitlines()]
    with closing(Started(tmp_path, probeline.Probe.load(path), [], ["--enforce-eager"], **TOGETHER)) as server:
        heard = all_at_once(server.wait(), [turns(row["text"]) for row in asked], max_tokens=2)
    # A value at the edge between two of the 256 levels may round either way.
    assert [each.decision["logit"] for each in heard] == pytest.approx(wanted, abs=0.05 * np.std(wanted))
