"""A model's identity follows what changes its activations."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import probeline
from probeline import Probe, ProbelineError
from tests.tiny import CHATML, toy_rows

TEXT = "the zebra walks"


@pytest.fixture
def copy(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model, tmp_path / "copy"))


def logit(probe, model):
    return probeline.score(probe, text=TEXT, model=str(model))[0].logit


def edit_json(path, indent=2, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, indent=indent))


def save_lora(base, folder, seed=0):
    torch.manual_seed(seed)
    config = LoraConfig(r=4, target_modules=["q_proj", "v_proj", "up_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(folder)
    return folder


def reindent(folder):
    edit_json(folder / "config.json", indent=7)


def add_unused_files(folder):
    (folder / "tokenizer.model.v3").write_bytes(b"unused")
    (folder / "model.fp32.safetensors").write_bytes(b"unused")


def reshard(folder):
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.save_pretrained(sharded := folder.with_name("sharded"), max_shard_size="50KB")
    (folder / "model.safetensors").unlink()
    shutil.copytree(sharded, folder, dirs_exist_ok=True)


def pickle_weights(folder):
    torch.save(safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def move_template(folder):
    (folder / "chat_template.jinja").unlink()
    edit_json(folder / "tokenizer_config.json", chat_template=CHATML, padding_side="left")


def change_bookkeeping(folder):
    edit_json(folder / "config.json", transformers_version="9.9", use_cache=False, pad_token_id=2)


@pytest.mark.parametrize(
    "change", [reindent, add_unused_files, reshard, pickle_weights, move_template, change_bookkeeping]
)
def test_the_same_model_in_other_files_is_recognised(change, copy, tiny_model, tiny_probe, tmp_path):
    change(copy)
    assert logit(tiny_probe, copy) == pytest.approx(logit(tiny_probe, tiny_model), abs=1e-5)
    store = probeline.extract([TEXT], tmp_path / "store", model=str(copy))
    assert probeline.score(tiny_probe, store)[0].logit == pytest.approx(logit(tiny_probe, tiny_model), abs=1e-5)


def change_epsilon(folder):
    edit_json(folder / "config.json", rms_norm_eps=0.5)


def change_template(folder):
    (folder / "chat_template.jinja").write_text("the " + CHATML)


def add_a_template_for_tools(folder):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("the " + CHATML)


def index_other_weights(folder):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    safetensors.torch.save_file({name: 2 * each for name, each in tensors.items()}, folder / "other.safetensors")
    (folder / "model.safetensors").rename(folder / "model-old.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys(tensors, "other.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def add_an_adapter(folder):
    shutil.copytree(save_lora(folder, folder.with_name("lora")), folder, dirs_exist_ok=True)


def as_format_1(path):
    probe = Probe.load(path)
    source = replace(probe.record.source, weights_content=None, template_content=None, rendering="plain")
    return replace(probe, record=replace(probe.record, source=source, version=1))


@pytest.mark.parametrize("load", [Probe.load, as_format_1])
@pytest.mark.parametrize("change", [change_epsilon, change_template, index_other_weights, add_an_adapter])
def test_another_model_is_refused(change, load, copy, tiny_probe):
    change(copy)
    with pytest.raises(ProbelineError, match=r"Use one model|differ in the chat template"):
        logit(load(tiny_probe), copy)


def test_a_template_for_tools_is_part_of_the_identity(copy, tiny_probe):
    add_a_template_for_tools(copy)
    with pytest.raises(ProbelineError, match="differ in the chat template"):
        logit(tiny_probe, copy)


@pytest.mark.parametrize("change", [lambda _: None, reindent, add_unused_files])
def test_a_probe_of_format_1_recognises_its_model(change, copy, tiny_model, tiny_probe):
    change(copy)
    assert logit(as_format_1(tiny_probe), copy) == pytest.approx(logit(tiny_probe, tiny_model), abs=1e-5)


def test_a_store_resumes_with_its_responses_and_hashes_after_a_reformatting(copy, tiny_probe, tmp_path):
    options = {"model": str(copy), "generate": True, "max_new_tokens": 4}
    before = [row.key for row in probeline.extract([TEXT], tmp_path / "store", **options).rows]
    reindent(copy)
    assert [row.key for row in probeline.extract([TEXT], tmp_path / "store", **options).rows] == before
    assert as_format_1(tiny_probe).record.source.same_weights(probeline.Store.open(tmp_path / "store").source)


def test_an_adapter_is_applied_and_has_a_cache_of_its_own(copy, tiny_model, tmp_path):
    add_an_adapter(copy)
    alone, other = tmp_path / "lora", save_lora(tiny_model, tmp_path / "other", seed=1)
    edit_json(alone / "adapter_config.json", base_model_name_or_path=tiny_model)
    stores = {
        model: probeline.extract([TEXT], tmp_path / f"store-{at}", model=str(model), layers=2, dtype="float32")
        for at, model in enumerate([tiny_model, copy, alone, other])
    }
    ids = AutoTokenizer.from_pretrained(tiny_model).apply_chat_template(
        [{"role": "user", "content": TEXT}], add_generation_prompt=True, return_tensors="pt"
    )
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model), alone)
    wanted = tuned(**ids, output_hidden_states=True).hidden_states[2][0, -len(stores[copy].tokens(0)) :]
    for model in (copy, alone):
        torch.testing.assert_close(stores[model].activations(0), wanted, atol=1e-5, rtol=1e-4)
    assert not torch.allclose(stores[tiny_model].activations(0), wanted, atol=1e-3)
    assert [store.source.key == stores[copy].source.key for store in stores.values()] == [False, True, True, False]


def test_a_probe_of_an_adapter_scores_and_generates(tiny_model, tmp_path):
    lora = str(save_lora(tiny_model, tmp_path / "lora"))
    probe = probeline.train(toy_rows(40), model=lora, arch="linear")
    assert len(probeline.extract([TEXT], tmp_path / "store", model=lora, generate=True, max_new_tokens=3)) == 1
    with pytest.raises(ProbelineError, match="Use one model"):
        logit(probe, tiny_model)


def test_a_monitor_checks_the_adapter_that_is_loaded(tiny_model, tiny_probe, tmp_path):
    lora, other = save_lora(tiny_model, tmp_path / "lora"), save_lora(tiny_model, tmp_path / "other", seed=1)
    probe = probeline.train(toy_rows(40), model=str(lora), arch="linear", dtype="float32")

    def tuned(folder):
        return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model), folder)

    for model in (tuned(lora), AutoModelForCausalLM.from_pretrained(lora)):
        (reply,) = probeline.Monitor(model, probe).generate([TEXT], max_new_tokens=1)
        wanted = probeline.score(probe, text=TEXT, dtype="float32")[0].logit
        assert reply.verdicts[0].prompt_logit == pytest.approx(wanted, abs=1e-3)
    base = AutoModelForCausalLM.from_pretrained(tiny_model)
    for model, wrong in [(tuned(lora), tiny_probe), (tuned(other), probe), (base, probe)]:
        with pytest.raises(ProbelineError, match="The probe is for"):
            probeline.Monitor(model, wrong)


def test_an_adapter_that_cannot_be_applied_is_refused(copy, tiny_model, tmp_path):
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config).save_pretrained(tmp_path / "prompt")
    with pytest.raises(ProbelineError, match="num_virtual_tokens"):
        probeline.extract([TEXT], tmp_path / "a", model=str(tmp_path / "prompt"))
    add_an_adapter(copy)
    edit_json(copy / "adapter_config.json", target_modules=["q_proj"])
    with pytest.raises(ProbelineError, match="does not use"):
        probeline.extract([TEXT], tmp_path / "b", model=str(copy))
    (copy / "adapter_config.json").unlink()
    with pytest.raises(ProbelineError, match="half of an adapter"):
        probeline.extract([TEXT], tmp_path / "c", model=str(copy))


@pytest.mark.parametrize("generate", [{}, {"generate": True, "max_new_tokens": 2}])
def test_unused_weights_inside_a_loaded_block_are_refused(copy, tmp_path, generate):
    tensors = safetensors.torch.load_file(copy / "model.safetensors")
    tensors["model.layers.1.self_attn.q_proj.lora_A.weight"] = torch.ones(4, 32)
    safetensors.torch.save_file(tensors, copy / "model.safetensors")
    with pytest.raises(ProbelineError, match=r"does not use: .*lora_A"):
        probeline.extract([TEXT], tmp_path / "store", model=str(copy), **generate)


def test_a_token_without_an_embedding_is_named(copy, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(copy)
    tokenizer.add_tokens(["okapi"])
    tokenizer.save_pretrained(copy)
    assert len(probeline.extract([TEXT], tmp_path / "fine", model=str(copy))) == 1
    with pytest.raises(ProbelineError, match="Row 0 has the token 'okapi'"):
        probeline.extract(["the okapi"], tmp_path / "store", model=str(copy))
