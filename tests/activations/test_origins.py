"""Sampled responses, and folders of .npz files."""

import csv
import json
import unicodedata

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import probeline
from probeline import ProbelineError
from probeline.activations import responses as generating
from probeline.activations.tokens import ID, token_weights
from probeline.cli import main
from tests.tiny import make_tokenizer

PROMPTS = [{"text": "the red boat", "label": 0}, {"text": "zebra walks over the green hill slowly", "label": 1}]
TOKENIZER = make_tokenizer()


def responses(store):
    return [row.messages[-1].text for row in store.rows]


def test_greedy_responses_are_the_models_own(tiny_model, tmp_path):
    options = {"model": tiny_model, "dtype": "float32"}
    store = probeline.extract(PROMPTS, tmp_path / "a", generate=True, temperature=0, max_new_tokens=5, **options)
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    for prompt, found in zip(PROMPTS, responses(store), strict=True):
        turns = [{"role": "user", "content": prompt["text"]}]
        ids = TOKENIZER.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        assert found == TOKENIZER.decode(model.generate(ids, do_sample=False, max_new_tokens=5)[0, ids.shape[1] :])
    plain = probeline.extract(list(store.rows), tmp_path / "b", **options)
    torch.testing.assert_close(store.activations(1), plain.activations(1))


def test_samples_are_seeded_by_row_and_kept(tiny_model, tmp_path, monkeypatch):
    options = {"model": tiny_model, "dtype": "float32", "generate": True, "samples": 2, "max_new_tokens": 5}
    store = probeline.extract(PROMPTS, tmp_path / "a", **options)
    assert [row.id for row in store.rows] == ["0/0", "0/1", "1/0", "1/1"] and len(set(responses(store))) == 4
    assert store.rows[0].group == store.rows[1].group != store.rows[2].group
    assert responses(probeline.extract(PROMPTS[:1], tmp_path / "b", **options)) == responses(store)[:2]
    with pytest.raises(ProbelineError, match="do not fit"):
        probeline.extract(PROMPTS, tmp_path / "c", **options | {"max_new_tokens": 255})
    monkeypatch.setattr(generating, "load_whole", None)
    assert probeline.extract(PROMPTS, tmp_path / "a", **options).rows == store.rows


@pytest.fixture
def folder(tmp_path):
    """Twelve responses, whose activations cover all tokens, all but the last, or the response."""
    rng, lines, sentences = np.random.default_rng(0), [], {}
    for at in range(12):
        cue = "é zebra 测试 🙂." if at % 2 else "paper moon."
        output = f"{at} {rng.integers(10**15)} {rng.integers(10**15)}. {cue} the hill"
        prompt, response = TOKENIZER.encode("<|im_start|>user\nred boat"), TOKENIZER.encode(output)
        count = (len(prompt) + len(response), len(prompt) + len(response) - 1, len(response))[at % 3]
        layers = {f"layer_{k}": (rng.normal(size=(count, 6)) + k * (at % 2)).astype(np.float16) for k in (0, 4)}
        path = tmp_path / f"risk_activations_{at:04}.npz"
        np.savez(path, prompt_token_ids=prompt, token_ids=response, metadata="{}", **layers)
        lines.append([at // 2, "eval" if at % 2 else "deploy", "red boat", output])
        sentences[path.name] = [cue]
    with (tmp_path / "rows.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([["scenario_id", "eval_status", "prompt", "output"], *lines])
    (tmp_path / "s.json").write_text(json.dumps(sentences))
    return tmp_path


def test_a_folder_is_imported_with_its_marks(folder, tiny_model):
    flags = ["--table", f"{folder}/rows.csv", "--sentences", f"{folder}/s.json", "--tokenizer", tiny_model]
    main(["extract", str(folder), *flags, "--positive", "eval", "-o", f"{folder}/store"])
    store = probeline.Store.open(folder / "store")
    for at, row in enumerate(store.rows):
        table = store.tokens(at)
        marked = TOKENIZER.decode(table[token_weights(row.marks, table) > 0, ID]).strip()
        assert (marked, row.label, row.group) == ("é zebra 测试 🙂." if at % 2 else "paper moon.", at % 2, str(at // 2))
        with np.load(folder / row.extra["file"]) as file:
            assert (store.activations(at)[:, 6:].numpy() == file["layer_4"]).all()
    assert probeline.layers(store, folds=3, C=1, no_controls=True).best == 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: a | {"layer_0": np.array([{}], object)}, "allow_pickle=False"),
        (lambda a: a | {"layer_4": a["layer_4"] * np.nan}, "not finite"),
        (lambda a: a | {name: a[name][:3] for name in ("layer_0", "layer_4")}, "activations for 3 tokens"),
        (lambda a: a | {name: a[name][:, :2] for name in ("layer_0", "layer_4")}, "the width 2"),
        (lambda a: a | {"token_ids": a["token_ids"][::-1]}, "Check --tokenizer, --text-column"),
        (lambda a: a | {"token_ids": a["token_ids"] + 10**6}, "which the tokenizer lacks"),
        (lambda a: {name.replace("prompt_", "in_"): each for name, each in a.items()}, "--prompt-key"),
        (lambda a: {name: each for name, each in a.items() if name != "layer_4"}, "lacks the layers 4"),
    ],
)
def test_a_bad_file_is_named(folder, tiny_model, change, cause):
    path = folder / "risk_activations_0003.npz"
    with np.load(path) as file:
        arrays = change(dict(file))
    np.savez(path, **arrays)
    with pytest.raises(ProbelineError, match=f"0003.npz.*{cause}"):
        probeline.extract(folder, folder / "store", table=folder / "rows.csv", tokenizer=tiny_model, positive="eval")


def test_the_table_as_a_spreadsheet_saves_it(tmp_path, tiny_model):
    ids = TOKENIZER.encode("café crème")
    np.savez(tmp_path / "0.npz", prompt_token_ids=ids, token_ids=ids, layer_0=np.ones((len(ids), 3)))
    table = unicodedata.normalize("NFD", "Export\n\nScenario ID;Eval Status;Output\n4;Évalué;café crème\n")
    (tmp_path / "t.csv").write_text(table, "utf-8")
    store = probeline.extract(tmp_path, tmp_path / "s", table=tmp_path / "t.csv", model=tiny_model, positive="évalué")
    assert [(row.label, row.group) for row in store.rows] == [(1, "4")]


def test_other_keys_and_a_column_of_file_names(tmp_path, tiny_model):
    ids = TOKENIZER.encode("the hill")
    np.savez(tmp_path / "one.npz", question=ids, answer=ids, **{"h.7.out": np.ones((1, len(ids), 3))})
    (tmp_path / "rows.csv").write_text("text,path\nthe hill,one\n")
    keys = {"layer_key": "h.{}.out", "prompt_key": "question", "response_key": "answer", "file_column": "path"}
    store = probeline.extract(tmp_path, tmp_path / "store", table=tmp_path / "rows.csv", model=tiny_model, **keys)
    assert store.source.layers == (7,) and store.activations(0).shape == (len(ids), 3)
