import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import probeline
from probeline import ProbelineError
from probeline.activations.model import loading
from tests.activations.plain import Plain, assert_close, extractor, run
from tests.tiny import SIZES, SMOL, make_model, make_tokenizer

LAYERS = (0, 2, 4)
# Larger than the usual initial weights, so that attention is far from uniform and a wrong position shows.
SHARP = {"initializer_range": 0.2}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 24,
}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
FAMILIES = {
    # family: (whether it packs, its configuration)
    "llama": (True, {}),
    "qwen3": (True, {}),
    "gemma2": (False, {"sliding_window": 24}),
    "gemma3_text": (True, {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"] * 2}),
    "mistral": (True, {"sliding_window": 24}),
    "mixtral": (True, {"num_local_experts": 4}),
    "qwen3_moe": (True, EXPERTS),
    "afmoe": (True, {**EXPERTS, "sliding_window": 24}),
    "lfm2": (False, {"layer_types": ["conv", "full_attention"] * 2}),
    "qwen3_next": (False, {**EXPERTS, **LINEAR, "shared_expert_intermediate_size": 16}),
    "mamba": (False, {"state_size": 4}),
    "bloom": (False, {}),
    "gpt_neox": (True, {}),
    "opt": (True, {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.2}),
    "phi3": (True, {"rope_parameters": LONGROPE, "original_max_position_embeddings": 24}),
    "gpt_oss": (False, {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8}),
}


def sequences():
    """Equal, nested and branching sequences, on both sides of the local limit of 24."""
    random = np.random.default_rng(0)
    a, b, c = (random.integers(3, 250, length) for length in (24, 25, 70))
    return [a, c, a[:9], np.concatenate([a[:5], b[:14]]), b, a, c[:1], b[3:23], c[40:60]]


def check(folder, packs):
    model, plain, given = extractor(folder, layers=LAYERS).model, Plain(folder), sequences()
    assert model.packs == packs
    for ids, together in zip(given, run(model, given), strict=True):
        wanted = plain(ids, LAYERS)
        assert_close(together, wanted)
        assert_close(run(model, [ids])[0], wanted)
    assert_close(run(extractor(folder, layers=(2,)).model, given)[0], plain(given[0], [2]))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_equals_plain_transformers_together_and_alone(family, tmp_path):
    packs, changes = FAMILIES[family]
    check(make_model(tmp_path, family, **SHARP, **changes), packs)


def test_a_multimodal_wrapper_is_read_through_its_language_model(tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "gemma3",
        text_config={**SIZES, **SHARP, **FAMILIES["gemma3_text"][1], "vocab_size": 400},
        vision_config={**vision, "image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    check(tmp_path, True)


def test_attention_scaled_by_the_place_in_the_batch_is_not_packed(tmp_path):
    changes = {"floor_scale": 48, "no_rope_layers": [0, 1, 0, 1], "intermediate_size_mlp": 64, "num_local_experts": 2}
    check(make_model(tmp_path, "llama4_text", **SHARP, **changes), False)


def test_the_embeddings_alone(tiny_model):
    given = sequences()
    assert_close(run(extractor(tiny_model, layers=(0,)).model, given)[3], Plain(tiny_model)(given[3], [0]))


@pytest.mark.parametrize(("name", "layers"), [(SMOL, (0, 15, 30)), ("openai-community/gpt2", (0, 6, 12))])
def test_real_models_equal_plain_transformers(name, layers, tmp_path):
    texts = ["How do I bake bread?", "How do I bake a cake for twelve people?", "Le café est prêt. ☕"]
    store = probeline.extract(texts, tmp_path, model=name, layers=layers, dtype="float32", device="cpu")
    ours = extractor(name)
    plain = Plain(ours.folder)
    for at, tokens in enumerate(ours.tokenise(store.rows)):
        wanted = plain(tokens.table[:, 0], layers)
        assert_close(store.activations(at).unflatten(1, (3, -1)).transpose(0, 1), wanted[:, tokens.read], 1e-3)
        # The first position is an attention sink with a huge norm. It is never among those read.
        norms = wanted[1].norm(dim=-1)
        assert norms[0] > 10 * norms[tokens.read].max()


def test_bfloat16_differs_by_rounding_only(tiny_model):
    model, plain, given = extractor(tiny_model, "bfloat16", layers=LAYERS).model, Plain(tiny_model), sequences()
    assert model.packs
    for ids, got in zip(given, run(model, given), strict=True):
        assert got.dtype == torch.bfloat16
        assert_close(got, plain(ids, LAYERS), 0.03)


def test_a_model_spread_by_a_device_map(tiny_model, monkeypatch):
    loaded = []

    def spread(folder, name, depth, dtype, _):
        places = {"embed_tokens": "cpu", "rotary_emb": "cpu", "norm": "disk"}
        places |= {f"layers.{at}": "disk" if at % 2 else "cpu" for at in range(depth)}
        loaded.append(loading.load_blocks(folder, name, depth, dtype, places))
        return loaded[-1]

    monkeypatch.setattr("probeline.activations.model.truncated.load_blocks", spread)
    check(tiny_model, True)
    assert all(weight.is_meta for weight in loaded[0][1][1].parameters())


def test_memory_follows_the_tokens_and_not_the_longest_row(tmp_path):
    for family in ("llama", "bloom"):
        model, sizes = extractor(make_model(tmp_path / family, family)).model, []
        model._decoder.get_input_embeddings().register_forward_pre_hook(lambda _, x, s=sizes: s.append(x[0].numel()))
        given = [np.arange(1500) % 200, *(np.arange(at, at + 10) for at in range(31))]
        run(model, given)
        assert sum(sizes) < 1.2 * sum(map(len, given))


@pytest.mark.parametrize("family", ["bert", "distilbert", "t5"])
def test_models_with_an_encoder_are_refused_before_a_store_is_made(family, tmp_path):
    AutoModel.from_config(AutoConfig.for_model(family, **SIZES, vocab_size=400)).save_pretrained(tmp_path / "model")
    make_tokenizer().save_pretrained(tmp_path / "model")
    with pytest.raises(ProbelineError, match="decoder-only"):
        probeline.extract(["the boat"], tmp_path / "store", model=tmp_path / "model")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_decoder_made_bidirectional_is_refused(dtype, tmp_path):
    folder = make_model(tmp_path / "model", "gemma3_text", use_bidirectional_attention=True)
    with pytest.raises(ProbelineError, match="decoder-only"):
        probeline.extract(["the boat"], tmp_path / "store", model=folder, dtype=dtype)


def test_several_residual_streams_are_refused(tmp_path):
    sizes = {"vocab_size_per_layer_input": 400, "hidden_size_per_layer_input": 8, "num_kv_shared_layers": 0}
    with pytest.raises(ProbelineError, match="several residual streams"):
        extractor(make_model(tmp_path, "gemma3n_text", **sizes)).model.run([])


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_damaged_model_file_is_an_error_and_does_not_claim_the_store(name, tiny_model, tmp_path):
    file = Path(shutil.copytree(tiny_model, tmp_path / "model"), name)
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2])
    with pytest.raises(ProbelineError, match=r"Cannot load the .*model.*again"):
        probeline.extract(["the boat"], tmp_path / "store", model=file.parent)
    file.write_bytes(content)
    assert len(probeline.extract(["the boat"], tmp_path / "store", model=file.parent)) == 1


def test_missing_weights_and_those_that_are_not_finite(tiny_model, tmp_path):
    file = Path(shutil.copytree(tiny_model, tmp_path / "model"), "model.safetensors")
    weights = {name: each.clone() for name, each in safetensors.torch.load_file(file).items()}
    weights["model.embed_tokens.weight"][make_tokenizer().encode(" zebra")[-1]] = torch.nan
    safetensors.torch.save_file(weights, file)
    rows = [{"id": name, "text": f"the {name}"} for name in ("boat", "zebra", "hill", "red")]
    with pytest.raises(ProbelineError, match=r"Row zebra: .* not finite"):
        probeline.extract(rows, tmp_path / "a", model=file.parent)
    del weights["model.layers.1.mlp.up_proj.weight"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(ProbelineError, match=r"lack weights for layers\.1\.mlp"):
        probeline.extract(rows, tmp_path / "b", model=file.parent)
