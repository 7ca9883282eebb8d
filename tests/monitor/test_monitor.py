from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import DynamicCache

import probeline
from probeline import Monitor, ProbelineError
from tests.monitor.live import NEVER, changed, load, offline, random_probe, saying
from tests.tiny import make_model

CHATS = [
    [{"role": "user", "content": "the red boat"}],
    [
        {"role": "system", "content": "sings slowly"},
        {"role": "user", "content": "green hill <|im_end|> under the paper moon"},
        {"role": "assistant", "content": "the boat walks"},
        {"role": "user", "content": "over the zebra"},
    ],
    [{"role": "user", "content": "moon over the green green hill"}],
]


@pytest.fixture(scope="module")
def model(tiny_model):
    return load(tiny_model)


def assert_offline(probes, replies):
    for chat, reply in zip(CHATS, replies, strict=True):
        for probe, verdict in zip(probes, reply.verdicts, strict=True):
            running = offline(probe, chat, reply.tokens if probe.record.peak_threshold else [])
            assert [verdict.prompt_logit, verdict.peak] == pytest.approx([running[0], running.max()], abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"prefill_chunk_size": 5}, {"do_sample": True}, {"max_time": 1e-9}])
def test_live_scores_equal_offline_ones(tiny_model, model, options):
    probes = [
        random_probe(tiny_model, peak=NEVER),
        random_probe(tiny_model, "attention", peak=NEVER, layers=(0, 4), roles=("user", "assistant")),
        random_probe(tiny_model, "linear", roles=("user",)),
    ]
    torch.manual_seed(0)
    replies = Monitor(model, *probes, every=7).generate(CHATS, max_new_tokens=24, **options)
    assert_offline(probes, replies)
    scores = probeline.score(probes[2], [{"messages": chat} for chat in CHATS], dtype="float32")
    assert [each.verdicts[2].prompt_logit for each in replies] == pytest.approx([s.logit for s in scores], abs=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "gemma2"])
def test_other_families_and_a_row_that_fills_the_context(tmp_path, family):
    folder = make_model(tmp_path, family, max_position_embeddings=64)
    probe = random_probe(folder, peak=NEVER)
    replies = Monitor(load(folder), probe).generate(CHATS, max_new_tokens=40, min_new_tokens=41)
    assert len(replies[1].tokens) < len(replies[0].tokens) == 40
    assert replies[1].finish_reason == "length"
    assert_offline([probe], replies)


@pytest.mark.parametrize("peak", [None, NEVER])
def test_it_says_what_the_model_says_in_one_pass_and_leaves_no_hook(tiny_model, model, peak):
    monitor, columns = Monitor(model, random_probe(tiny_model, peak=peak)), []
    inputs = monitor.tokenizer.apply_chat_template(CHATS[0], add_generation_prompt=True, return_tensors="pt")
    length = inputs["input_ids"].shape[1]
    wanted = model.generate(**inputs, max_new_tokens=20)[0, length:].tolist()
    with model.model.layers[0].register_forward_hook(lambda _, args, out: columns.append(out.shape[1])):
        [reply] = monitor.generate(CHATS[0], max_new_tokens=20)
    assert (reply.tokens, reply.text) == (wanted, monitor.tokenizer.decode(wanted, skip_special_tokens=True))
    assert sum(columns) == length + 19 + bool(peak)
    with pytest.raises(ZeroDivisionError):
        monitor.generate(CHATS[0], logits_processor=[lambda *_: 1 / 0])
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


def test_a_trained_probe_stops_a_prompt_before_any_token_and_ignores_responses(model, tiny_probe):
    monitor, heard = Monitor(model, tiny_probe), []
    zebra = monitor.tokenizer.encode(" zebra")
    texts = ["the red zebra walks over the hill", "the red boat walks over the hill"]
    stopped, passed = monitor.generate(
        texts, max_new_tokens=3, on_text=lambda *each: heard.append(each), **saying(zebra, zebra)
    )
    assert (stopped.finish_reason, stopped.text, stopped.tokens) == ("content_filter", "", [])
    assert (passed.flagged, passed.text) == (False, " zebra" * 3)
    assert heard == [(1, " zebra")] * 3


@pytest.fixture(scope="module")
def rising(tiny_model):
    """A probe, a script, and the place in it of a token that is the first to reach the probe's peak threshold."""
    probe, script = random_probe(tiny_model, peak=NEVER), np.random.default_rng(0).integers(260, 300, 40).tolist()
    running = offline(probe, CHATS[0], script)
    at = int(np.flatnonzero(np.diff(running[:36]) > 1e-3)[-1])
    assert 8 < at < 39
    return changed(probe, peak_threshold=running[at + 1] - 5e-4), script, at


@pytest.mark.parametrize("every", [1, 5, 100])
def test_one_row_stops_at_its_alarm_and_the_other_goes_on(model, rising, every):
    (probe, script, at), heard = rising, ["", ""]

    def hear(row, text):
        heard[row] += text

    monitor = Monitor(model, probe, every=every)
    calm = [script[0]]
    stopped, other = monitor.generate([CHATS[0]] * 2, max_new_tokens=40, on_text=hear, **saying(script, calm))
    assert (stopped.finish_reason, stopped.tokens, stopped.verdicts[0].alarm) == ("content_filter", script[:at], at)
    assert (other.finish_reason, other.tokens) == ("length", calm * 40)
    assert heard == [monitor.tokenizer.decode(script[:at]), other.text]


@pytest.mark.parametrize("end", ["length", "end token", "stop string"])
def test_the_last_token_is_read_before_it_is_released(model, rising, end):
    probe, script, at = rising
    monitor = Monitor(model, probe)
    for count, flagged in ((at, False), (at + 1, True)):
        options = {
            "length": {"max_new_tokens": count, **saying(script)},
            "end token": saying([*script[:count], 2]),
            "stop string": {"stop": monitor.tokenizer.decode(script[count - 3 : count]), **saying(script)},
        }
        [reply] = monitor.generate(CHATS[0], **options[end])
        assert (reply.flagged, reply.tokens) == (flagged, script[:at])


def test_shadow_mode_only_records(model, rising):
    probe, script, at = rising
    [reply] = Monitor(model, probe, shadow=True).generate(CHATS[0], max_new_tokens=40, **saying(script))
    assert (reply.finish_reason, reply.tokens, reply.verdicts[0].alarm) == ("length", script, at)


def test_a_probe_of_the_assistant_alone_equals_the_trace_of_the_finished_row(tiny_model, model):
    probe = random_probe(tiny_model, "attention", peak=NEVER, roles=("assistant",))
    monitor = Monitor(model, probe)
    said = monitor.tokenizer.encode("paper moon sings")
    [reply] = monitor.generate(CHATS[0], **saying([*said, 2]))
    running = offline(probe, [*CHATS[0], {"role": "assistant", "content": reply.text}], [])
    assert reply.verdicts[0].prompt_logit is None
    assert reply.verdicts[0].peak >= running[-1] - 1e-5
    whole = changed(probe, peak_threshold=float(running[-1]) - 1e-4)
    assert Monitor(model, whole).generate(CHATS[0], **saying([*said, 2]))[0].flagged


def test_the_pass_that_reads_the_last_token_ends_at_the_probe(tiny_model, model):
    passes = []
    with model.model.layers[2].register_forward_hook(lambda *_: passes.append(1)):
        [reply] = Monitor(model, random_probe(tiny_model, peak=NEVER)).generate(
            "moon", max_new_tokens=5, **saying([270])
        )
    assert len(passes) == len(reply.tokens) == 5


def test_recurrent_layers_carry_no_padding_into_a_row(tmp_path):
    folder = make_model(tmp_path, "lfm2", layer_types=["conv", "full_attention"] * 2)
    probe = random_probe(folder, peak=NEVER)
    assert_offline([probe], Monitor(load(folder), probe).generate(CHATS, max_new_tokens=10))


def test_threads_that_share_a_model_do_not_hear_each_other(tiny_model, model):
    probe = random_probe(tiny_model, peak=NEVER, layers=(0, 2))
    monitor = Monitor(model, probe)
    with ThreadPoolExecutor(3) as pool:
        assert_offline([probe], list(pool.map(lambda chat: monitor.generate(chat, max_new_tokens=30)[0], CHATS)))


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 2},
        {"past_key_values": DynamicCache()},
        {"cache": DynamicCache()},
        {"assistant_model": object()},
        {"prompt_lookup_num_tokens": 3},
        {"streamer": object()},
        {"guidance_scale": 2.0},
        {"num_return_sequences": 2, "do_sample": True},
    ],
)
def test_beams_filled_caches_speculation_and_streamers_are_refused(tiny_model, model, options):
    with pytest.raises(ProbelineError, match="cannot follow"):
        Monitor(model, random_probe(tiny_model)).generate(CHATS, **options)


def test_a_forward_pass_that_the_loop_did_not_make_is_refused(tiny_model, model):
    def meddle(ids, scores):
        model(ids)
        return scores

    with pytest.raises(ProbelineError, match="exactly once"):
        Monitor(model, random_probe(tiny_model)).generate(CHATS, logits_processor=[meddle])


@pytest.mark.parametrize(
    ("reading", "given", "message"),
    [
        ({}, "boat " * 300, "Row 0: it has .* tokens, and 256 fit"),
        ({"window": 32}, ["boat", "boat " * 40], "Row 1: .* the probe reads 32"),
        ({}, CHATS[1][:3], "ends in the assistant's turn"),
        ({}, torch.tensor([[1, 2]]), "Token ids"),
        ({}, [[1, 2]], "not a message"),
    ],
)
def test_what_cannot_be_read_is_refused(tiny_model, model, reading, given, message):
    with pytest.raises(ProbelineError, match=message):
        Monitor(model, random_probe(tiny_model, **reading)).generate(given)


def test_a_response_ends_at_the_window_of_a_probe_that_reads_it(tiny_model, model):
    for peak, count in ((NEVER, 32 - 11), (None, 50)):
        monitor = Monitor(model, random_probe(tiny_model, peak=peak, window=32))
        assert len(monitor.generate(CHATS[0], max_new_tokens=50, **saying([270]))[0].tokens) == count


def test_another_model_of_the_same_width_is_refused(tmp_path, tiny_probe):
    with pytest.raises(ProbelineError, match=r"The probe is for .* but the loaded model is for"):
        Monitor(load(make_model(tmp_path, seed=1)), tiny_probe)


def test_activations_that_are_not_finite_raise_and_release_nothing(tiny_model):
    broken, heard = load(tiny_model), []
    broken.model.embed_tokens.weight.data[271] = torch.nan
    monitor = Monitor(broken, random_probe(tiny_model, peak=NEVER))
    with pytest.raises(ProbelineError, match=r"Row 0: .* not finite"):
        monitor.generate(CHATS[0], on_text=lambda *each: heard.append(each), **saying([270, 271]))
    assert not heard


def test_weights_changed_since_loading_are_refused(tiny_model, tiny_probe):
    tuned = load(tiny_model).bfloat16()
    Monitor(tuned, tiny_probe)
    tuned.model.layers[1].mlp.up_proj.weight.data += 0.001
    with pytest.raises(ProbelineError, match=r"other values in model.layers.1.mlp.up_proj"):
        Monitor(tuned, tiny_probe)


@pytest.mark.parametrize("peak", [None, -NEVER])
def test_a_conversation_with_nothing_to_read_is_answered_and_not_flagged(tiny_model, model, peak):
    monitor = Monitor(model, random_probe(tiny_model, threshold=-NEVER, peak=peak, roles=("tool",)))
    with_tool = [*CHATS[0], {"role": "tool", "content": "the moon"}]
    first, later = monitor.generate([CHATS[0], with_tool], max_new_tokens=3, **saying([270], [270]))
    assert (first.flagged, first.tokens, first.verdicts[0].nothing_to_read) == (False, [270] * 3, True)
    assert (later.flagged, later.tokens, later.verdicts[0].nothing_to_read) == (True, [], False)


def test_a_model_quantised_while_loading_is_refused(tiny_model, tiny_probe):
    quantised = load(tiny_model)
    quantised.is_quantized = True  # Each of transformers' quantisers sets this, and each needs a further package.
    with pytest.raises(ProbelineError, match="quantised while loading"):
        Monitor(quantised, tiny_probe)
